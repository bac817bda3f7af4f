"""A rule's body as a tree, simplified as it is built.

Nodes are interned, so equal trees are one object and `is` compares them. That is what finds the
counter in `x? x? x?` and in `(x (x (x)?)?)?`.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

from ....ir import expressions
from ....ir.expressions import MAX_COUNT, Expr
from ...interning import interned

# A lexeme stays within these; what lies above it goes to the parser, which has no such limits.
_MAX_LEXEME_DEPTH = 60
_MAX_LEXEME_LEAVES = 20_000
# A longer part stays nested in its parent, or rules that double each other would be written out.
_LONGEST_SPLICE = 48


class Kind(enum.Enum):
    TERMINAL = enum.auto()  # data: a Terminal
    OPAQUE = enum.auto()  # data: a Symbol, or what will become one. It stays apart.
    CALL = enum.auto()  # data: the rule's name
    SEQUENCE = enum.auto()
    CHOICE = enum.auto()
    REPEAT = enum.auto()  # data: low, high or None

    __hash__ = object.__hash__  # Enum's own is Python code, and every new node hashes a kind.


TERMINAL, OPAQUE, CALL, SEQUENCE, CHOICE, REPEAT = Kind


class Terminal(NamedTuple):
    expr: Expr  # It reads at least one byte.
    ignored: Expr | None  # What may stand before it.
    guard: Expr  # A lookahead that stands after it.
    looks: bool  # A lookahead in it, or in the ignored text, may read past its end.
    depth: int


class Node:
    """Make one with the functions of this module."""

    __slots__ = (
        *("__weakref__", "kind", "parts", "data", "expr"),
        *("regular", "nullable", "guarded", "depth", "weight", "size", "calls"),
    )

    regular: bool  # It can be one lexeme.
    nullable: bool  # It matches the empty text, whatever the rules that it calls do.
    guarded: bool  # A lookahead in it may read past its end.
    depth: int
    weight: int  # Its number of leaves, counting a shared part each time.
    size: int  # The same, with one for each lexeme.
    calls: int  # A Bloom filter: `bit_of` each rule that it names.

    def __init__(self, kind: Kind, parts: tuple[Node, ...], data: Any = None) -> None:
        self.kind, self.parts, self.data = kind, parts, data
        self.expr: Expr | None = None  # Filled by `lexemes.expression`.
        if kind is TERMINAL or kind is OPAQUE or kind is CALL:
            self.regular, self.nullable = kind is TERMINAL, False
            self.guarded = self.regular and (data.looks or data.guard is not expressions.EMPTY)
            self.depth = data.depth if self.regular else 1
            self.weight = self.size = 1
            self.calls = bit_of(data) if kind is CALL else 0
            return
        regular = True
        depth = weight = size = nullables = calls = 0
        guarded = False
        for part in parts:
            if not part.regular:
                regular = False
                calls |= part.calls
            if part.guarded:
                guarded = True
            if part.nullable:
                nullables += 1
            weight += part.weight
            size += part.size
            if part.depth > depth:
                depth = part.depth
        self.calls, self.guarded, self.depth = calls, guarded, depth + 1
        if kind is CHOICE:
            self.nullable = nullables > 0
        else:
            self.nullable = nullables == len(parts) or (kind is REPEAT and not data[0])
        self.weight = weight if weight < MAX_COUNT else MAX_COUNT
        self.regular = (
            regular
            and depth < _MAX_LEXEME_DEPTH
            and weight <= _MAX_LEXEME_LEAVES
            and not guarded  # A guard is fast only as the last part of its lexeme.
        )
        self.size = 1 if self.regular else size if size < MAX_COUNT else MAX_COUNT


def bit_of(name: Hashable) -> int:
    return 1 << hash(name) % 256


Rules: TypeAlias = dict[Hashable, Node]

_make = interned(Node)

EMPTY = _make(SEQUENCE, ())
NOTHING = _make(CHOICE, ())


def terminal(
    expr: Expr,
    ignored: Expr | None = None,
    guard: Expr = expressions.EMPTY,
    *,
    looks: bool = False,
    depth: int = 1,
) -> Node:
    return _make(TERMINAL, (), Terminal(expr, ignored, guard, looks, depth))


def opaque(symbol: Hashable) -> Node:
    return _make(OPAQUE, (), symbol)


def call(name: Hashable) -> Node:
    return _make(CALL, (), name)


def sequence(*parts: Node) -> Node:
    if len(parts) == 1:
        return parts[0]
    flat: list[Node] = []
    last, has_long_repeat = None, False
    for part in parts:
        if part is NOTHING:
            return NOTHING
        is_spliced = part.kind is SEQUENCE and len(part.parts) <= _LONGEST_SPLICE
        for inner in part.parts if is_spliced else (part,):
            base = inner.parts[0] if inner.kind is REPEAT else inner
            has_long_repeat = has_long_repeat or base.kind is SEQUENCE
            if has_long_repeat or base is last:
                _append(flat, inner)
                last = _base(flat[-1])
            else:
                flat.append(inner)
                last = base
    return flat[0] if len(flat) == 1 else _make(SEQUENCE, tuple(flat))


def _append(flat: list[Node], part: Node) -> None:
    """Add `part`, as one repeat with any copies of it that stand just before."""
    flat.append(part)
    while len(flat) > 1:
        taken, left, right = 2, flat[-2], flat[-1]
        if _base(left) is not _base(right):
            if right.kind is REPEAT and _ends_in(flat, len(flat) - 1, right.parts[0]):
                left = right.parts[0]
                taken = 1 + len(left.parts)
            elif (repeated := _repeat_before_its_body(flat)) is not None:
                left, right = repeated, repeated.parts[0]
                taken = 1 + len(right.parts)
            else:
                return
        (low, high), (more_low, more_high) = _counts(left), _counts(right)
        if low + more_low > MAX_COUNT:
            return
        most = None if high is None or more_high is None else high + more_high
        flat[-taken:] = [repeat(_base(left), low + more_low, most)]


def _ends_in(flat: list[Node], end: int, body: Node) -> bool:
    start = end - len(body.parts)
    return (
        body.kind is SEQUENCE
        and start >= 0
        and flat[start] is body.parts[0]
        and tuple(flat[start:end]) == body.parts
    )


def _repeat_before_its_body(flat: list[Node]) -> Node | None:
    length = 2
    for node in flat[-3:-6:-1]:
        if (
            node.kind is REPEAT
            and len(node.parts[0].parts) == length
            and _ends_in(flat, len(flat), node.parts[0])
        ):
            return node
        length += 1
    return None


def _base(node: Node) -> Node:
    return node.parts[0] if node.kind is REPEAT else node


def _counts(node: Node) -> tuple[int, int | None]:
    return node.data if node.kind is REPEAT else (1, 1)


def choice(*branches: Node) -> Node:
    if len(branches) == 1:
        return branches[0]
    flat: dict[Node, None] = {}
    optional = has_repeat = False
    for branch in branches:
        if branch.kind is REPEAT and branch.data == (0, 1):
            optional, branch = True, branch.parts[0]
        if branch is EMPTY:
            optional = True
            continue
        is_spliced = branch.kind is CHOICE and len(branch.parts) <= _LONGEST_SPLICE
        for inner in branch.parts if is_spliced else (branch,):
            flat[inner] = None
            has_repeat = has_repeat or inner.kind is REPEAT
    merged = _joined_counts(flat) if has_repeat else list(flat)
    node = merged[0] if len(merged) == 1 else _make(CHOICE, tuple(merged))
    return repeat(node, 0, 1) if optional else node


def _joined_counts(branches: Iterable[Node]) -> list[Node]:
    """`x | x x | x x x` as one repeat."""
    groups: dict[Node, list[tuple[int, int | None]]] = {}
    for branch in branches:
        groups.setdefault(_base(branch), []).append(_counts(branch))
    joined = []
    for base, spans in groups.items():
        (low, high), *rest = sorted(spans, key=lambda span: span[0])
        for next_low, next_high in rest:
            if high is not None and next_low > high + 1:
                joined.append(repeat(base, low, high))
                low, high = next_low, next_high
            else:
                high = None if high is None or next_high is None else max(high, next_high)
        joined.append(repeat(base, low, high))
    return joined


def repeat(part: Node, low: int = 0, high: int | None = None) -> Node:
    if high == 0 or part is EMPTY:
        return EMPTY
    if part is NOTHING:
        return NOTHING if low else EMPTY
    if part.nullable:
        low = 0
    if high == 1 and (low or part.nullable):
        return part
    if high is not None and high > MAX_COUNT:  # No text is that long.
        high = None
    if part.kind is REPEAT:
        least, most = part.data
        # The counts of n and of n + 1 copies draw closer as n grows, so only the first gap counts.
        reach = 0 if not low else None if most is None else low * most
        joined = low == high or reach is None or (low + 1) * least <= reach + 1
        if joined and low * least <= MAX_COUNT:
            total = None if most is None or high is None else most * high
            return repeat(part.parts[0], low * least, total)
    return _make(REPEAT, (part,), (low, high))


def rebuilt(node: Node, parts: list[Node]) -> Node:
    """`node` with other parts."""
    if tuple(parts) == node.parts:
        return node
    if node.kind is REPEAT:
        return repeat(parts[0], *node.data)
    return sequence(*parts) if node.kind is SEQUENCE else choice(*parts)
