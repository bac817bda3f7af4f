"""The ignored text that may stand before a terminal, with as few lookaheads as will do.

Lark lets an ignored terminal take only its preferred match, so `/[ ]+/` is `[ ]+(?![ ])`. Such a
guard says nothing where no terminal that can come next begins with a byte that it forbids, and
then any number of `[ ]+` is plain `[ ]*`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..expressions import Expr, closed, concat, repeat, union
from .guards import ALL_BYTES, endings, forbidden_by, from_bits, run_of, traits


class _Ignored(NamedTuple):
    whole: Expr
    first: int
    body: Expr  # Without its guard, where one byte decides that.
    forbidden: int | None  # By that guard; None where more than a byte decides.
    unit: Expr | None  # `x`, where the terminal is `x+(?!x)`.


class Ignoring:
    def __init__(self, terminals: Sequence[Expr]) -> None:
        self._terminals = [_described(terminal) for terminal in terminals]
        self._spellings = [self._spelling(terminal) for terminal in self._terminals]
        self._runs: dict[tuple[Expr, ...], Expr] = {}

    def before(self, first: int) -> Expr | None:
        """Before a text that begins with one of the bytes `first`."""
        parts = []
        for terminal, (simple, unless) in zip(self._terminals, self._spellings, strict=True):
            parts.append(terminal.whole if first & unless else simple)
        key = tuple(part for part in parts if part is not None)
        if key and key not in self._runs:
            self._runs[key] = repeat(union(*key))
        return self._runs.get(key)

    def at_end(self) -> Expr | None:
        """Closed, so that it means the same when another constraint's text follows."""
        if not self._terminals:
            return None
        parts = [
            terminal.whole if simple is None or unless & ~(terminal.forbidden or 0) else simple
            for terminal, (simple, unless) in zip(self._terminals, self._spellings, strict=True)
        ]
        run = repeat(union(*parts))
        return closed(run) if traits(run).guarded else run

    def _spelling(self, terminal: _Ignored) -> tuple[Expr | None, int]:
        """A spelling without a guard (None: it can't occur), unless these bytes may come next."""
        if terminal.forbidden is None:
            return terminal.whole, 0
        if self._is_free_run(terminal):
            return terminal.unit, terminal.forbidden
        starts = _joined(other.first for other in self._terminals)
        if not starts & terminal.forbidden:
            return terminal.body, terminal.forbidden
        # A line comment, say. What can follow is a byte of a run, which may as well be its last.
        allowed = ALL_BYTES ^ terminal.forbidden
        followers = [other for other in self._terminals if other.first & allowed]
        if not followers:
            return None, allowed
        if all(map(self._is_free_run, followers)):
            runs = _joined(other.first for other in followers)
            return concat(terminal.body, from_bits(runs & allowed)), allowed | runs
        return terminal.whole, 0

    def _is_free_run(self, terminal: _Ignored) -> bool:
        others = _joined(other.first for other in self._terminals if other is not terminal)
        return terminal.unit is not None and not others & terminal.first


def _described(terminal: Expr) -> _Ignored:
    first = traits(terminal).first
    found = endings(terminal) or []
    guards = {forbidden_by(ending.guard) for ending in found}
    if len(guards) != 1 or None in guards:
        return _Ignored(terminal, first, terminal, None, None)
    (forbidden,) = guards
    body = union(*(ending.body for ending in found))
    return _Ignored(terminal, first, body, forbidden, run_of(body) if forbidden == first else None)


def _joined(sets: Iterable[int]) -> int:
    return functools.reduce(int.__or__, sets, 0)
