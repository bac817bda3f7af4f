"""Lowers rules to the IR: a lexeme for each regular part, and a few large graphs for the rest."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence

from ....ir import expressions
from ....ir.expressions import Expr
from ....ir.rules import Graph, Symbol, UnorderedList
from . import tree
from .lexemes import expression, union, with_guard
from .recursion import eliminate_recursion
from .traversals import inputs_of, postorder, productive
from .tree import CALL, CHOICE, OPAQUE, REPEAT, SEQUENCE, Node, Rules

_LARGEST_COPY = 8  # A larger part that is used twice becomes a graph of its own.


def lower(rules: Rules, starts: Sequence[Hashable]) -> list[Symbol]:
    """A symbol for each of `starts`. They share their parts."""
    return _Writer(*eliminate_recursion(rules, starts)).write()


def unproductive_rule(
    rules: Rules, start: Hashable, usable: Callable[[Node], bool] | None = None
) -> Hashable:
    """If `start` derives no text of `usable` leaves, the deepest rule that derives none."""
    root = tree.call(start)
    alive = productive([root], rules, usable)
    if root in alive:
        return None
    inputs = inputs_of(rules)
    dead = postorder([root], lambda node: [n for n in inputs(node) if n not in alive], set(alive))
    return next((node.data for node in dead if node.kind is CALL), None)


class _Writer:
    def __init__(self, roots: list[Node], rules: Rules) -> None:
        self.roots, self.rules = roots, rules
        used = [*roots, *rules.values()]
        self.uses: dict[Node, int] = {}
        for node in used:  # The list grows.
            if not node.regular:
                self.uses[node] = count = self.uses.get(node, 0) + 1
                if count == 1:
                    used += node.parts
        self.graphs: dict[Node, Graph] = {}
        self.unfilled: list[Node] = []

    def write(self) -> list[Symbol]:
        symbols = [self.symbol(root) for root in self.roots]
        while self.unfilled:
            self.fill(self.unfilled.pop())
        return symbols

    def symbol(self, node: Node) -> Symbol:
        if node.kind is CALL:
            node = self.rules[node.data]
        if node.regular:
            return expression(node)
        if node.kind is OPAQUE:
            return node.data
        if node not in self.graphs:
            self.graphs[node] = Graph(finals=[1])
            self.unfilled.append(node)
        return self.graphs[node]

    def fill(self, top: Node) -> None:
        """No edge made for a node enters its source or leaves its target, so both can be shared."""
        edges = self.graphs[top].edges
        states = itertools.count(2)
        pending = [(0, top, 1)]
        while pending:
            source, node, target = pending.pop()
            if node.regular:
                edges.append((source, node.expr or expression(node), target))
            elif not node.parts or (
                node.size > _LARGEST_COPY and self.uses[node] > 1 and node is not top
            ):
                edges.append((source, self.symbol(node), target))
            elif node.kind is CHOICE:
                if regular := [part for part in node.parts if part.regular]:
                    edges += [(source, lexeme, target) for lexeme in _unions(regular)]
                pending += [(source, p, target) for p in reversed(node.parts) if not p.regular]
            elif node.kind is SEQUENCE:
                runs = _runs(node)
                for run in runs:
                    stop = target if run is runs[-1] else next(states)
                    if len(run) == 1:
                        pending.append((source, run[0], stop))
                    else:
                        edges.append((source, expressions.concat(*map(expression, run)), stop))
                    source = stop
            else:
                assert node.kind is REPEAT
                (part,), (low, high) = node.parts, node.data
                if low > 1 or high not in (1, None):
                    edges.append((source, UnorderedList(self.symbol(part), low, high), target))
                    continue
                if not low:
                    edges.append((source, None, target))
                if high == 1:
                    pending.append((source, part, target))
                else:
                    first, last = next(states), next(states)
                    edges += [(source, None, first), (last, None, first), (last, None, target)]
                    pending.append((first, part, last))


def _unions(branches: list[Node]) -> list[Symbol]:
    """One lexeme for each guard. Other lookaheads slow a lexeme, so they are kept apart too."""
    groups: dict[tuple[Expr, bool], list[Node]] = {}
    for branch in branches:
        key = (
            (branch.data.guard, branch.data.looks) if branch.guarded else (expressions.EMPTY, False)
        )
        groups.setdefault(key, []).append(branch)
    return [with_guard(union(group), guard) for (guard, _), group in groups.items()]


def _runs(node: Node) -> list[list[Node]]:
    """The parts of a sequence, with neighbours that make one lexeme together."""
    runs: list[list[Node]] = []
    joined = False
    for part in node.parts:
        joins = part.regular and not part.guarded
        if joins and joined:
            runs[-1].append(part)
        else:
            runs.append([part])
        joined = joins
    return runs
