"""Lark's rules and terminals as `ebnf` trees. A terminal is at first a call, by its name."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from lark import Tree
from lark.grammar import Symbol
from lark.lexer import PatternStr

from ...constraint import Constraint
from ...errors import ConstraintError
from ..ebnf import tree
from ..ebnf.tree import Node, Rules
from ..ebnf.walks import calls_in
from ..embedding import symbol_of
from ..expressions import Expr, literal, repeat
from ..regex import Opening, lark_opening, lark_terminal
from .definitions import Definitions, transform
from .guards import ALL_BYTES, traits
from .ignoring import Ignoring

Join = Callable[[list[Node], int], Node]  # Makes a sequence; it gets the rule's place too.


def written_rules(
    definitions: Definitions, start: str, join: Join = lambda parts, _: tree.sequence(*parts)
) -> Rules:
    """The rules that `start` reaches."""
    rules: Rules = {}
    queue = [start]
    for name in queue:
        if name in rules or name not in definitions.rules:
            continue
        place = definitions.places[name]

        def combine(node: Tree, children: list[Any], place: int = place) -> Node:
            if node.data == "alias":
                return children[0]
            names = [child.name for child in children if isinstance(child, Symbol)]
            queue.extend(names)
            parts = [tree.call(c.name) if isinstance(c, Symbol) else c for c in children]
            if node.data == "expansion":
                return join(parts, place)
            if node.data == "expansions":
                return tree.choice(*parts)
            counts = (0, 1) if node.data == "maybe" else definitions.counts(node, place)
            return tree.repeat(join(parts[:1], place), *counts)

        rules[name] = transform(definitions.rules[name].body, combine)
    return rules


def terminals_in(rules: Rules) -> list[Hashable]:
    called = dict.fromkeys(name for body in rules.values() for name in calls_in(body))
    return [name for name in called if name not in rules]


class Terminals:
    """Makes each terminal's node, with the ignored text that may stand before it."""

    def __init__(
        self, definitions: Definitions, embedded: Mapping[str, Constraint], ignored: list[str]
    ) -> None:
        self.definitions, self.embedded = definitions, embedded
        self.ignoring = Ignoring([self.expression(name, ignored=True) for name in ignored])
        self.openings: dict[Expr, Opening] = {}  # Of the terminals made so far that look back.
        self.looking_back: list[str] = []  # Their names.

    def also_ignoring(self, name: str) -> Terminals:
        other = copy.copy(self)
        names = [*self.definitions.ignored, name]
        other.ignoring = Ignoring([self.expression(one, ignored=True) for one in names])
        return other

    def named(self, name: Any) -> Node:
        if name in self.embedded:
            return self._embedded(self.embedded[name])
        return self.reading(self.expression(name, ignored=False))

    def reading(self, expr: Expr, first: int | None = None) -> Node:
        ignored = self.ignoring.before(traits(expr).first if first is None else first)
        guarded = traits(expr).guarded or (ignored is not None and traits(ignored).guarded)
        return tree.terminal(expr, ignored=ignored, guarded=guarded)

    def at_end(self) -> Node:
        ignored = self.ignoring.at_end()
        return tree.EMPTY if ignored is None else tree.opaque(ignored)

    def expression(self, name: str, *, ignored: bool) -> Expr:
        source, place = self.definitions.source, self.definitions.places[name]
        if name not in self.definitions.terminals:
            raise source.refusal(
                place,
                f"{name} is declared but has no meaning; pass indentation=True if it marks "
                "indentation, or give it a constraint in symbols=",
            )
        pattern = self.definitions.terminals[name].pattern
        if isinstance(pattern, PatternStr) and pattern.value and not pattern.flags:
            return literal(pattern.value.encode())
        regex = pattern.to_regexp()
        try:
            if ignored or (opening := lark_opening(regex)) is None:
                return lark_terminal(regex, ignored=ignored)
            # Lark tries the shorter matches on their own, as if they began the text.
            expr = lark_terminal(regex, ignored=not opening.at_start, after_opening=True)
            self.openings[expr] = opening
            self.looking_back.append(name)
            return expr
        except ConstraintError as error:
            shown = regex if len(regex) <= 60 else f"{regex[:57]}..."
            raise source.refusal(place, f"in the pattern {shown!r}, {error}") from None

    def _embedded(self, constraint: Constraint) -> Node:
        node = tree.opaque(symbol_of(constraint))
        if self.ignoring.at_end() is None:
            return node
        ignored = self.ignoring.before(_first_bytes(constraint))
        if ignored is None:
            return node
        if not traits(ignored).guarded:
            return tree.sequence(tree.opaque(ignored), node)
        some = tree.terminal(repeat(ignored.parts[0], 1), guarded=True)
        return tree.sequence(tree.repeat(some, 0, 1), node)


def _first_bytes(constraint: Constraint) -> int:
    """Those that may come next where `constraint` begins: any, if it may be empty."""
    from ...cursor import Cursor

    try:
        cursor = Cursor.start(constraint)
    except ConstraintError:  # It has no text.
        return 0
    return ALL_BYTES if cursor.can_stop else sum(1 << byte for byte in cursor.next_bytes())
