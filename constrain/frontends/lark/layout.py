"""Which terminals carry a grammar's indentation, and the newline terminal cut to one column."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from lark.indenter import Indenter, PythonIndenter

from ...errors import ConstraintError
from .. import expressions
from ..ebnf.tree import Node
from ..expressions import EMPTY, NOTHING, Expr
from .definitions import Definitions
from .guards import endings, traits
from .lowering import Terminals

MAX_COLUMN = 64

_NEWLINE, _SPACE, _TAB = map(expressions.literal, (b"\n", b" ", b"\t"))
_OTHER = expressions.byte_set(set(range(256)) - set(b"\n \t"))


class Layout(NamedTuple):
    """What an `Indenter` says. `newline` is empty until it has been found in the grammar."""

    newline: str
    indent: str
    dedent: str
    opening: tuple[str, ...]
    closing: tuple[str, ...]
    tab_width: int


def layout_of(indentation: Any) -> Layout | None:
    """From the option: a bool, an `Indenter`, or a subclass of that."""
    if isinstance(indentation, bool):
        return _read(PythonIndenter)._replace(newline="") if indentation else None
    if not issubclass(
        indentation if isinstance(indentation, type) else type(indentation), Indenter
    ):
        raise ConstraintError(
            f"indentation: expected True, False or a lark.indenter.Indenter, not {indentation!r}"
        )
    try:
        layout = _read(indentation)
        names = (layout.newline, layout.indent, layout.dedent, *layout.opening, *layout.closing)
        if all(name and isinstance(name, str) for name in names) and layout.tab_width > 0:
            return layout
    except TypeError:
        pass
    raise ConstraintError(
        "indentation: the Indenter is incomplete; give it NL_type, INDENT_type, DEDENT_type, "
        "OPEN_PAREN_types, CLOSE_PAREN_types and a tab_len above 0"
    )


def _read(indenter: Any) -> Layout:
    brackets = tuple(indenter.OPEN_PAREN_types), tuple(indenter.CLOSE_PAREN_types)
    markers = indenter.NL_type, indenter.INDENT_type, indenter.DEDENT_type
    return Layout(*markers, *brackets, int(indenter.tab_len))


def completed(layout: Layout, definitions: Definitions) -> Layout:
    """`layout`, checked against the grammar. The newline is by default what precedes an indent."""
    for name in (layout.indent, layout.dedent):
        if name not in definitions.declared:
            reason = f"indentation needs {name} to be declared; add %declare {name}"
            raise definitions.source.refusal(definitions.places.get(name, 0), reason)
    candidates = [layout.newline] if layout.newline else _before_indents(definitions, layout.indent)
    for name in candidates:
        if name in definitions.terminals and name not in definitions.ignored:
            return layout._replace(newline=name)
    reason = (
        f"indentation needs a newline terminal that isn't ignored; define {candidates[0]}, or pass "
        "an Indenter whose NL_type names yours"
    )
    raise definitions.source.refusal(definitions.places[layout.indent], reason)


def _before_indents(definitions: Definitions, indent: str) -> list[str]:
    names = ["_NEWLINE", "_NL", "NEWLINE", "NL"]
    for rule in definitions.rules.values():
        for node in rule.body.find_data("expansion"):
            items = [getattr(child, "name", "") for child in node.children]
            names += [a for a, b in itertools.pairwise(items) if b == indent]
    return names


def newline_ending_at(terminals: Terminals, layout: Layout) -> Callable[[int], Node]:
    """By column, the newline terminal. It takes its preferred match, as under any `Indenter`."""
    found = endings(terminals.preferred(layout.newline))
    if any(traits(body).guarded for body in found.values()):
        definitions = terminals.definitions
        reason = (
            f"the newline terminal {layout.newline} is too intricate for indentation; write it "
            r"like /(\r?\n[\t ]*)+/, without lookaheads or large counts"
        )
        raise definitions.source.refusal(definitions.places[layout.newline], reason)

    def at(column: int) -> Node:
        shape = _last_line(column, layout.tab_width)
        options = [
            expressions.concat(expressions.intersection(body, shape), guard)
            for guard, body in found.items()
        ]
        return terminals.reading(expressions.union(*options))

    return at


def _last_line(column: int, tab_width: int) -> Expr:
    """Texts whose last line holds spaces and tabs of this width. State 0 is any other width."""

    def state(width: int) -> int:
        return width + 1 if width <= column else 0

    def edges(same: int, space: int, tab: int) -> list[tuple[Expr, int]]:
        return [(_OTHER, same), (_SPACE, space), (_TAB, tab), (_NEWLINE, state(0))]

    states = [(NOTHING, edges(0, 0, 0))]
    for width in range(column + 1):
        moves = edges(state(width), state(width + 1), state(width + tab_width))
        states.append((EMPTY if width == column else NOTHING, moves))
    return expressions.automaton(states)
