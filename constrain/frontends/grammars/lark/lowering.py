"""Lark's rules and terminals as `ebnf` trees."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from lark import Tree

from ....core.opcodes import LITERAL
from ....errors import ConstraintError
from ....ir.expressions import EMPTY, Expr, literal, union
from ....runtime.constraint import Constraint
from ...compose.embedding import symbol_of
from ...refusals import as_reason
from ...regex import LeftContext, lark_left_context, lark_terminal
from ..ebnf import tree
from ..ebnf.traversals import calls_in
from ..ebnf.tree import Node, Rules
from .definitions import Definitions, is_plain_text
from .guards import split_by_guard, without_backing_up
from .ignored_text import IgnoredText
from .loading import subtrees

Join = Callable[[list[Node], int], Node]  # Makes a sequence; it gets the rule's place too.


def written_rules(
    definitions: Definitions,
    start: str,
    join: Join = lambda parts, _: tree.sequence(*parts),
    terminal: Callable[[str], Node] = tree.call,
) -> Rules:
    """The rules that `start` reaches. A terminal is by default a call, by its name."""
    rules: Rules = {}
    queue = [start]
    leaves: dict[str, Node] = {}

    def leaf(name: str) -> Node:
        if name not in definitions.rules:
            return terminal(name)
        queue.append(name)
        return tree.call(name)

    for name in queue:
        if name in rules:
            continue
        place = definitions.places[name]
        done: dict[int, Node] = {}
        node: Any
        for node in subtrees(definitions.rules[name].body):
            if node.data == "alias":
                done[id(node)] = done[id(node.children[0])]
                continue
            parts = []
            for child in node.children[:1] if node.data == "expr" else node.children:
                if isinstance(child, Tree):
                    parts.append(done[id(child)])
                    continue
                if child.name not in leaves:
                    leaves[child.name] = leaf(child.name)
                parts.append(leaves[child.name])
            if node.data == "expansion":
                written = join(parts, place)
            elif node.data == "expansions":
                written = tree.choice(*parts)
            else:
                counts = (0, 1) if node.data == "maybe" else definitions.counts(node, place)
                written = tree.repeat(join(parts, place), *counts)
            done[id(node)] = written
        rules[name] = done[id(node)]
    return rules


def terminals_in(rules: Rules) -> list[Hashable]:
    called = dict.fromkeys(name for body in rules.values() for name in calls_in(body))
    return [name for name in called if name not in rules]


class Terminals:
    """Makes each terminal's node, with the ignored text that may stand before it."""

    def __init__(
        self,
        definitions: Definitions,
        embedded: Mapping[str, Constraint],
        ignored: list[str],
        max_whitespace: int | None = None,
    ) -> None:
        self.definitions, self.embedded, self.max_whitespace = definitions, embedded, max_whitespace
        self.patterns: dict[str, Expr] = {}  # Of the terminals made so far.
        self.ignored_text = IgnoredText([self.preferred(name) for name in ignored], max_whitespace)
        self.left_contexts: dict[
            Node, LeftContext
        ] = {}  # Of the terminals made so far that look back.
        self.looking_back: list[str] = []  # Their names.
        self.guards = {EMPTY}  # That they end in.

    def also_ignoring(self, pattern: Expr) -> Terminals:
        other = copy.copy(self)
        other.ignored_text = IgnoredText(
            [*self.ignored_text.terminals, pattern], self.max_whitespace
        )
        other.ignored_text.before_symbols = self.ignored_text.before_symbols
        return other

    def named(self, name: Any) -> Node:
        if name in self.embedded:
            return self.ignored_text.then_symbol(symbol_of(self.embedded[name]))
        expr, context = self._pattern(name, ignored=False)
        self.patterns[name] = expr
        node = self.with_ignored_text(expr)
        if context is not None:
            self.left_contexts |= dict.fromkeys(node.parts or [node], context)
            self.looking_back.append(name)
        return node

    def with_ignored_text(self, expr: Expr) -> Node:
        if expr.opcode != LITERAL:
            self.guards.update(split_by_guard(expr))
        return self.ignored_text.then_terminal(expr)

    def preferred(self, name: str) -> Expr:
        """Only the match that `re.match` takes."""
        self.patterns[name], _ = self._pattern(name, ignored=True)
        return self.patterns[name]

    def newline(self, name: str) -> Expr:
        """Its rules are copied for each column, so its guards must be decided soon."""
        expr = self.preferred(name)
        has_lookahead = re.search(r"\(\?[=!]", self.definitions.terminals[name].pattern.value)
        return expr if has_lookahead else without_backing_up(expr)

    def _pattern(self, name: str, *, ignored: bool) -> tuple[Expr, LeftContext | None]:
        source, place = self.definitions.source, self.definitions.places[name]
        if name not in self.definitions.terminals:
            raise source.refusal(
                place,
                f"{name} is declared but has no meaning",
                "pass indentation=True if it marks indentation, or give it a constraint in "
                "symbols=",
            )
        pattern = self.definitions.terminals[name].pattern
        if is_plain_text(pattern):
            return literal(pattern.value.encode()), None
        if not ignored and (words := self.definitions.words.get(pattern)):  # The longest is first.
            return union(*(literal(word.encode()) for word in words)), None
        regex = pattern.to_regexp()
        try:
            if ignored or (context := lark_left_context(regex)) is None:
                return lark_terminal(regex, ignored=ignored), None
            # Lark tries the shorter matches on their own, as if they began the text.
            return lark_terminal(
                regex, ignored=not context.at_start, skip_left_context=True
            ), context
        except ConstraintError as error:
            shown = regex if len(regex) <= 60 else f"{regex[:57]}..."
            reason = f"in the pattern {shown!r}, {as_reason(error)}"
            raise source.refusal(place, reason, error.hint) from None
