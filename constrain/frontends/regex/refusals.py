"""How a pattern is refused: with its place, and before any rewriting runs away."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from ...errors import ConstraintError

MAX_WORK = 500_000

# What can be refused after the parser has forgotten where it stood. The unnamed branches skip
# escapes, classes and comments.
_CONSTRUCTS = r"""(?sx)
    (?P<look_back> \(\?<[=!] | \\[bBA] | \^ )
  | (?P<atomic> \(\?> )
  | (?P<count> \{[0-9]*,?[0-9]{10} )
  | (?P<possessive> [*+?}]\+ )
  | \\. | \[\^?\]?(?:\\.|[^\]\\])*+\]? | \(\?\#[^)]*
"""


class TooComplex(Exception):
    """A rewriting gave up. The message has the reason and a way out, but no place yet."""


class Work:
    """The steps that the rewriting of one pattern may still take."""

    def __init__(self) -> None:
        self._left = MAX_WORK

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise TooComplex(
                f"its lookbehinds and choices take more than the limit of {MAX_WORK:,} steps to "
                "resolve; shorten them, or lower the counts around them"
            )


def refusal(pattern: str, offset: int, reason: str) -> ConstraintError:
    line = pattern.count("\n", 0, offset) + 1
    column = offset - pattern.rfind("\n", 0, offset)
    place = f"line {line}, column {column}" if "\n" in pattern else f"column {column}"
    return ConstraintError(f"{place}: {reason}")


def offsets(pattern: str, construct: str) -> list[int]:
    """Where each "look_back", "atomic", "possessive" or huge "count" stands."""
    found = re.finditer(_CONSTRUCTS, pattern)
    return [match.start() for match in found if match.lastgroup == construct] or [0]


@contextlib.contextmanager
def within_limits(pattern: str) -> Iterator[None]:
    try:
        yield
    except TooComplex as error:
        raise refusal(pattern, offsets(pattern, "look_back")[0], str(error)) from None
    except RecursionError:
        reason = "the pattern nests too deeply for Python's recursion limit; flatten its groups"
        raise refusal(pattern, 0, reason) from None
