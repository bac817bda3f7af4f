"""What a request's text must look like, as plain data that a worker process can build.

Nothing here takes a path or an address from the request: a grammar gets no import paths, and the
schema front end resolves no reference outside the schema.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import constrain

from ..files.constraints import is_gbnf
from .tool_calls import CALL_END, CALL_START, CALL_TEMPLATE


class Refusal(Exception):
    """Its arguments are the message, and the request's parameter that is at fault."""


@dataclass(frozen=True)
class Format:
    param: str
    kind: Literal["json", "regex", "choice", "grammar"]
    source: Any
    whitespace: Literal["flexible", "spaced"] = "flexible"

    def build(self) -> constrain.Constraint:
        if self.kind == "json":
            return constrain.JsonSchema(self.source, whitespace=self.whitespace)
        if self.kind == "regex":
            return constrain.Regex(self.source)
        if self.kind == "choice":
            return constrain.Choice(self.source)
        return (constrain.Gbnf if is_gbnf(self.source) else constrain.Lark)(self.source)


@dataclass(frozen=True)
class Calls:
    """Calls of `tools`. Unless one is `required`, the model may answer: freely, or in a format."""

    tools: dict[str, Format]
    required: bool
    parallel: bool
    answer: Format | None
    special_markers: tuple[str, ...]  # those that the vocabulary has as special tokens
    param: str = "tools"

    def build(self) -> constrain.Constraint:
        start, end = (
            constrain.Token(marker) if marker in self.special_markers else marker
            for marker in (CALL_START, CALL_END)
        )
        free = not self.required and self.answer is None
        calls = constrain.ToolCalls(
            {name: _build_part(arguments) for name, arguments in self.tools.items()},
            start=start,
            end=end,
            template=CALL_TEMPLATE,
            min_calls=0 if free else 1,
            max_calls=None if self.parallel else 1,
            free_text=free,
        )
        return calls if self.answer is None else constrain.OneOf(calls, _build_part(self.answer))


Recipe = Format | Calls


def _build_part(part: Format) -> constrain.Constraint:
    try:
        constraint = part.build()
        constraint.matches("")
    except constrain.ConstraintError as error:
        raise Refusal(str(error), part.param) from None
    return constraint
