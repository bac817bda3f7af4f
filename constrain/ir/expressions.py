"""Regular expressions over bytes, with intersection, complement and lookahead.

This is the lower half of the IR. Expressions are immutable, are compared by identity,
and form a DAG: use one object in many places, and cache them freely. Nothing here is multiplied
out, because the core takes derivatives lazily.

A constraint's texts must be valid UTF-8, and that is the front end's to ensure: `ANYTHING` and
`complement` range over all byte strings.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..core import opcodes
from ..errors import ConstraintError

MAX_COUNT = opcodes.UNBOUNDED - 1


class Expr:
    """A set of byte strings. Make one with the functions of this module."""

    __slots__ = ("data", "opcode", "parts")

    def __init__(self, opcode: int, parts: Sequence[Expr] = (), data: Any = None) -> None:
        self.opcode = opcode
        self.parts = parts
        self.data = data


def literal(text: bytes) -> Expr:
    return Expr(opcodes.LITERAL, (), text)


def byte_bits(bits: int) -> Expr:
    """One byte out of those whose bit is set."""
    return Expr(opcodes.BYTES, (), bits.to_bytes(32, "little"))


def byte_set(values: Iterable[int]) -> Expr:
    """One byte out of `values`."""
    return byte_bits(sum(1 << value for value in set(values)))


def byte_range(low: int, high: int) -> Expr:
    """One byte from `low` to `high`, both included."""
    return byte_bits((2 << high) - (1 << low))


def concat(*parts: Expr) -> Expr:
    return parts[0] if len(parts) == 1 else Expr(opcodes.CONCAT, parts)


def union(*parts: Expr) -> Expr:
    return parts[0] if len(parts) == 1 else Expr(opcodes.UNION, parts)


def intersection(*parts: Expr) -> Expr:
    """Texts in all of `parts`, each of which is `closed`.

    Two shapes have fast masks: `intersection(x, complement(a finite set))`, and
    `intersection(x, repeat(one character, low, high))`.
    """
    return Expr(opcodes.INTERSECTION, parts)


def complement(part: Expr) -> Expr:
    """Every byte string outside `closed(part)`."""
    return Expr(opcodes.COMPLEMENT, (part,))


def counts(low: int, high: int | None) -> tuple[int, int]:
    """A range of counts as the core holds it. No text reaches an upper end past `MAX_COUNT`."""
    if low > MAX_COUNT:
        raise ConstraintError(
            f"a count of {low:,} is past the limit of {MAX_COUNT:,}", hint="lower it"
        )
    return low, opcodes.UNBOUNDED if high is None or high > MAX_COUNT else high


def repeat(part: Expr, low: int = 0, high: int | None = None) -> Expr:
    """From `low` to `high` copies of `part`. The count is a counter, so its size costs nothing."""
    return Expr(opcodes.REPEAT, (part,), counts(low, high))


def lookahead(rest: Expr) -> Expr:
    """The empty text, wherever ALL the text that follows is in `closed(rest)`.

    `(?=x)` is `lookahead(concat(x, ANYTHING))`, `(?!x)` takes the complement of that, and the end
    of the text is `lookahead(EMPTY)`. The text that follows reaches to the end of the nearest
    enclosing `closed`, `intersection`, `complement` or `lookahead`. With none of those it reaches
    past the lexeme to the end of the whole text or the next special token, and is called a guard.
    A guard is fast as the last part of its lexeme, when one byte decides it. A lexeme with a guard
    must not match the empty text.
    """
    return Expr(opcodes.LOOKAHEAD, (rest,))


def closed(part: Expr) -> Expr:
    """`part`, with its lookaheads seeing the end of the text where `part` ends."""
    return Expr(opcodes.CLOSED, (part,))


def multiple_of(divisor: int) -> Expr:
    """Byte strings whose ASCII digits, read as one number, divide by `divisor`.

    Other bytes are skipped. Under an intersection, the core may search `divisor` states.
    """
    return Expr(opcodes.MULTIPLE, (), counts(divisor, None)[0])


def automaton(states: Sequence[tuple[Expr, Sequence[tuple[Expr, int]]]]) -> Expr:
    """A finite automaton, deterministic or not, that starts in `states[0]`.

    A state is `(exit, [(label, target), ...])`. The exit is the text that may end the match there:
    `EMPTY` in an accepting state, `NOTHING` in another, or any expression. A label is any
    expression that always reads at least one byte.
    """
    parts = []
    for leave, edges in states:
        parts.append(leave)
        parts.extend(label for label, _ in edges)
    return Expr(opcodes.AUTOMATON, parts, [[target for _, target in edges] for _, edges in states])


class UnboundSource(Exception):
    """A question about a `quote` that has no source yet."""


def quote(source: tuple[bytes, bytes] | None) -> Expr:
    """A span of a text that is not empty, and that starts and ends where the text's marks allow.

    `source` is the text, and its marks (see `opcodes`). None leaves it for `flatten.bind`.
    """
    return Expr(opcodes.QUOTE, (), source)


def shared(part: Expr) -> Expr:
    """`part`, flattened only once however many grammars use it: for constants and caches."""
    return Expr(opcodes.FRAGMENT, (), [part, None])  # `flatten` fills the second place


EMPTY = literal(b"")
NOTHING = union()
ANYTHING = complement(NOTHING)
