"""The flags that make `generate` and `batch` run `Engine.extract`, and what they then write."""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import constrain

from .. import Extraction
from ..extraction.examples import MAX_EXAMPLES
from ..extraction.shapes import Shape, leaves
from ..inputs.documents import parse_json
from ..inputs.text import InputError
from . import options
from .files.constraints import has_quotes
from .files.tables import Table
from .files.text import errors_in

if TYPE_CHECKING:
    from .. import Engine
    from ..extraction.extractor import Extractor

_IMPLYING = (
    "examples",
    "instructions",
    "max_examples",
    "window",
    "boundaries",
    "spans",
    "confidence",
)
_OF_GENERATION = ("system", "raw", "whitespace", "explain")
_HARMLESS = ("max_tokens", "max_retries", "speculate", "seed")


@dataclasses.dataclass(frozen=True)
class Extracting:
    """Picklable."""

    schema: constrain.JsonSchema
    options: dict[str, Any]
    spans: bool
    confidence: bool

    def extractor(self, engine: Engine) -> Extractor:
        return engine._extractor(self.schema, **self.options)

    def details(self, found: Extraction | None) -> dict[str, str]:
        """The keys of the output that flags ask for, each with its JSON text."""
        fields = found.fields.items() if found else ()
        details: dict[str, Any] = {}
        if self.spans:
            details["spans"] = {name: field.span for name, field in fields if field.span}
        if self.confidence:
            details["confidence"] = {name: round(field.confidence, 3) for name, field in fields}
        return {key: json.dumps(each, ensure_ascii=False) for key, each in details.items()}


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "extraction",
        "A schema with quotes, or any of these flags, makes the prompt a text to read.",
    )
    group.add_argument(
        "--extract", action=argparse.BooleanOptionalAction, help="find the schema's fields in it"
    )
    group.add_argument(
        "--examples", type=Path, metavar="FILE", help="a table with the columns text and value"
    )
    group.add_argument(
        "--max-examples",
        type=options.bounded(int, 0),
        metavar="N",
        help=f"of more than this many, show those most like the text (default: {MAX_EXAMPLES})",
    )
    group.add_argument("--instructions", type=options.text, metavar="TEXT", help="for the model")
    group.add_argument("--window", type=int, metavar="N", help="read a list N tokens at a time")
    group.add_argument(
        "--boundaries", choices=("word", "character"), help="of a quote (default: word)"
    )
    for flag, meaning in (
        ("spans", "where each quote is"),
        ("confidence", "how sure each field is"),
    ):
        group.add_argument(f"--{flag}", action="store_const", const=True, help=f"write {meaning}")


def constraint_or_extracting(
    args: argparse.Namespace,
) -> tuple[constrain.Constraint | None, Extracting | None]:
    implying = [name for name in _IMPLYING if getattr(args, name) is not None]
    if args.extract is False and implying:
        raise InputError(f"{options.flag(implying[0])} doesn't go with --no-extract")
    constraint = options.constraint_of(args, any_source=args.extract is not False)
    is_quoted = isinstance(constraint, constrain.JsonSchema) and has_quotes(constraint)
    if args.extract is False or not (args.extract or implying or is_quoted):
        return constraint, None
    if not isinstance(constraint, constrain.JsonSchema):
        raise InputError(f"{options.flag([*implying, 'extract'][0])} needs a --schema")
    sampling = options.changed_sampling(args)
    if sampling.get("temperature") == 0:
        del sampling["temperature"]
    unused = [name for name in _OF_GENERATION if getattr(args, name, None)]
    if unused := unused + [name for name in sampling if name not in _HARMLESS]:
        raise InputError(
            f"{options.flag(unused[0])} is not for extraction, which has its own prompt and is "
            "greedy; leave it out" + (", or use --instructions" if unused[0] == "system" else "")
        )
    chosen = options.given(args, ("instructions", "max_examples", "window", "boundaries"))
    chosen |= {name: sampling[name] for name in ("max_tokens", "max_retries") if name in sampling}
    if args.examples is not None:
        chosen["examples"] = _read_examples(args.examples, args.encoding, constraint)
    return constraint, Extracting(constraint, chosen, bool(args.spans), bool(args.confidence))


def _read_examples(
    path: Path, encoding: str | None, schema: constrain.JsonSchema
) -> list[tuple[str, Any]]:
    shape = Shape.of(schema.schema)
    examples = []
    for number, row in enumerate(Table(path, ("text", "value"), (), encoding), 1):
        with errors_in(f"{path}, row {number}"):
            if row.error is not None or not isinstance(row.values["text"], str):
                raise InputError(row.error or "`text` must be a text")
            if not row.values["text"].strip():
                raise InputError("`text` is empty; fill it in, or remove the row")
            with errors_in("in `value`"):
                examples.append((row.values["text"], _example_value(row.values["value"], shape)))
    if not examples:
        raise InputError(f"{path}: there are no examples")
    return examples


def _example_value(cell: Any, shape: Shape) -> Any:
    """A cell that is a text, as in a CSV file, holds JSON, unless the schema takes such a text."""
    if isinstance(cell, str):
        listed = (one for node in shape.nodes for one in node.get("enum", [node.get("const")]))
        if "string" in shape.types or cell in listed:
            return cell
        if not cell.strip():
            raise InputError("the cell is empty; write the value as JSON, or remove the row")
        return parse_json(cell)
    if any(isinstance(leaf, float) and not math.isfinite(leaf) for _, leaf in leaves(cell)):
        raise InputError("NaN and Infinity are not JSON numbers; write null for a missing one")
    return cell
