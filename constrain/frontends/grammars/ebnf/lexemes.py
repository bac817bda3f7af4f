"""Regular trees as IR expressions, and left- or right-linear groups of rules as automata."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from ....ir import expressions
from ....ir.expressions import Expr
from . import tree
from .traversals import fold, postorder
from .tree import CHOICE, NOTHING, REPEAT, SEQUENCE, TERMINAL, Node

_MAX_MOVES = 200_000  # Past this a group of rules stays with the parser.

Move = tuple[Hashable, Node, Hashable]  # source, label, target


def expression(node: Node) -> Expr:
    """The expression of a regular node."""
    if node.expr:
        return node.expr
    return fold(node, _unwritten_parts, _written) if node.parts else _written(node, [])


def _unwritten_parts(node: Node) -> Sequence[Node]:
    return () if node.expr else node.parts


def _written(node: Node, parts: list[Expr]) -> Expr:
    if node.expr:
        return node.expr
    if node.kind is TERMINAL:
        expr = with_guard(_after(node.data.ignored, node.data.expr), node.data.guard)
    elif node.kind is REPEAT:
        expr = expressions.repeat(parts[0], *node.data)
    elif node.kind is SEQUENCE:
        expr = expressions.concat(*parts) if parts else expressions.EMPTY
    else:
        expr = union(node.parts)
    node.expr = expr
    return expr


def union(branches: Iterable[Node]) -> Expr:
    """Their union, without guards. Ignored text is factored out, so it is lexed once."""
    groups: dict[Expr | None, list[Expr]] = {}
    for branch in branches:
        if branch.kind is TERMINAL:
            groups.setdefault(branch.data.ignored, []).append(branch.data.expr)
        else:
            groups.setdefault(None, []).append(expression(branch))
    return expressions.union(
        *(_after(ignored, expressions.union(*exprs)) for ignored, exprs in groups.items())
    )


def _after(ignored: Expr | None, expr: Expr) -> Expr:
    return expr if ignored is None else expressions.concat(ignored, expr)


def with_guard(expr: Expr, guard: Expr) -> Expr:
    return expr if guard is expressions.EMPTY else expressions.concat(expr, guard)


def without_empty(node: Node, done: dict[Node, Node] | None = None) -> Node:
    """The texts of a regular node, less the empty one."""

    def combine(node: Node, parts: list[Node]) -> Node:
        if not node.nullable:
            return node
        if node.kind is CHOICE:
            return tree.choice(*parts)
        if node.kind is REPEAT:
            return tree.repeat(parts[0], 1, node.data[1])
        return tree.choice(*(tree.sequence(part, rest) for part, rest in _with_rests(node, parts)))

    return fold(node, lambda node: node.parts if node.nullable else (), combine, done)


def _with_rests(node: Node, parts: list[Node]) -> list[tuple[Node, Node]]:
    """Each of `parts`, with what follows its place in the sequence `node`."""
    if len(parts) <= 2:
        return [(part, tree.sequence(*node.parts[i + 1 :])) for i, part in enumerate(parts)]
    middle = len(parts) // 2  # By halves, or a long sequence would take quadratic space.
    left, right = tree.sequence(*node.parts[:middle]), tree.sequence(*node.parts[middle:])
    return [(without_empty(left), right), (without_empty(right), tree.EMPTY)]


def as_automaton(moves: list[Move], start: Hashable, final: Hashable) -> Node | None:
    """The texts on the paths from `start` to `final`, as one terminal. Labels are regular."""
    epsilon: dict[Hashable, list[Hashable]] = {}
    labelled: dict[Hashable, list[tuple[Expr, Hashable]]] = {}
    done: dict[Node, Node] = {}
    depth = 0
    for source, label, target in moves:
        if label.nullable:
            epsilon.setdefault(source, []).append(target)
        if (consuming := without_empty(label, done)) is not NOTHING:
            labelled.setdefault(source, []).append((expression(consuming), target))
            depth = max(depth, consuming.depth)

    # The first state is a copy of `start` that can't end, since a terminal reads something.
    numbers: dict[Hashable, int] = {}
    queue = [start]
    states: list[tuple[Expr, list[tuple[Expr, int]]]] = []
    work = 0
    for state in queue:
        closure = postorder([state], lambda one: epsilon.get(one, ()), set())
        edges = [edge for one in closure for edge in labelled.get(one, ())]
        if (work := work + len(closure) + len(edges)) > _MAX_MOVES:
            return None
        for _, target in edges:
            if target not in numbers:
                numbers[target] = len(queue)
                queue.append(target)
        leave = expressions.EMPTY if final in closure else expressions.NOTHING
        states.append((leave, [(label, numbers[target]) for label, target in edges]))
    optional = states[0][0] is expressions.EMPTY
    states[0] = (expressions.NOTHING, states[0][1])
    node = tree.terminal(expressions.automaton(states), depth=depth + 3)
    return tree.repeat(node, 0, 1) if optional else node
