"""The constraint for a Lark grammar."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from ....errors import ConstraintError
from ....ir.expressions import MAX_COUNT
from ....ir.rules import Symbol
from ....runtime.constraint import Constraint
from ...collector import without_collections
from ...compose.composition import as_part, checked_count
from ...compose.embedding import Composite
from ..ebnf.source import checked_start
from .dialects import DIALECTS, lowered
from .llguidance.reader import LlguidanceReader

if TYPE_CHECKING:
    from lark.indenter import Indenter

    from .llguidance.captures import CaptureReader
    from .reader import Reader
    from .trees import TreeMaker


class Lark(Composite):
    """The texts that Lark parses with Earley and `lexer="dynamic_complete"`. The value is its tree.

    `%import` finds Lark's own grammars and files in `import_paths`, and nothing else. `symbols`
    gives constraints for names that the grammar leaves undefined. `indentation` is True, or the
    `Indenter` that the grammar is written for. `max_whitespace` caps runs of ignored whitespace.

    With `dialect="llguidance"` the text is in that library's syntax, and the value is a dict of its
    captures. `"auto"` picks one of the two, which the attribute `dialect` then names.
    """

    text: str
    start: str
    dialect: Literal["lark", "llguidance"] = "lark"
    _reader: Reader | LlguidanceReader

    def __init__(
        self,
        text: str,
        *,
        start: str = "start",
        import_paths: Iterable[str | os.PathLike[str]] = (),
        symbols: Mapping[str, Constraint | str] | None = None,
        indentation: bool | Indenter | type[Indenter] = False,
        dialect: Literal["lark", "llguidance", "auto"] = "lark",
        max_whitespace: int | None = None,
    ) -> None:
        self.text, self.start = text, checked_start(start)
        embedded, folders = _checked_symbols(symbols), _folders(import_paths)
        self._hold(embedded.values())
        _check_dialect(dialect, bool(folders) or indentation is not False)
        if max_whitespace is not None:
            max_whitespace = min(checked_count(max_whitespace, "max_whitespace"), MAX_COUNT - 1)

        def stock() -> Reader:
            from .reader import Reader  # Only here, so that nothing else waits for Lark's import.

            return Reader(text, start, folders, embedded, indentation, max_whitespace)

        other = LlguidanceReader(text, start, embedded, max_whitespace)
        with without_collections():
            self._reader, self._first_symbol = lowered(
                dialect, stock, other if indentation is False else None
            )
            if self._reader is other:
                self.dialect = "llguidance"
            super().__init__(self._reader.key)

    def _lower(self) -> Symbol:
        return vars(self).pop("_first_symbol", None) or self._reader.lower(as_part=False)

    def _lower_as_part(self) -> Symbol:
        return self._reader.lower(as_part=True)

    def _emptiness_error(self) -> ConstraintError:
        return self._reader.emptiness_error()

    def _value(self, text: str) -> Any:
        return _tree_maker(self).parse(text)

    def __repr__(self) -> str:
        reader = self._reader
        options: dict[str, Any] = {"start": self.start != "start" and self.start}
        if isinstance(reader, LlguidanceReader):
            options |= {"symbols": reader.symbols, "dialect": self.dialect}
        else:
            options |= {"import_paths": list(reader.importer.folders), "symbols": reader.symbols}
            options["indentation"] = reader.layout is not None
        given = "".join(f", {name}={value!r}" for name, value in options.items() if value)
        if reader.max_whitespace is not None:
            given += f", max_whitespace={reader.max_whitespace}"
        return f"Lark({self.text!r}{given})"


@functools.lru_cache(maxsize=32)
def _tree_maker(constraint: Lark) -> TreeMaker | CaptureReader:
    return constraint._reader.tree_maker()


def _check_dialect(dialect: object, has_stock_options: bool) -> None:
    if dialect not in DIALECTS:
        reason = f"expected {' or '.join(map(repr, DIALECTS))}, not {dialect!r}"
        raise ConstraintError(reason, place="dialect", hint="pass one of those")
    if dialect == "llguidance" and has_stock_options:
        reason = "llguidance's dialect has no import_paths and no indentation"
        raise ConstraintError(reason, place="dialect", hint="leave them out")


def _folders(paths: object) -> tuple[str, ...]:
    if isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable):
        raise ConstraintError(
            "expected a list of folders", place="import_paths", hint="write [folder]"
        )
    folders = []
    for path in paths:
        if not isinstance(path, str | os.PathLike) or not os.path.isdir(path):
            raise ConstraintError(
                f"{path!r} is no folder", place="import_paths", hint="name one that exists"
            )
        folders.append(os.path.abspath(os.fsdecode(path)))
    return tuple(folders)


def _checked_symbols(symbols: object) -> dict[str, Constraint]:
    if symbols is None:
        return {}
    if not isinstance(symbols, Mapping) or not all(isinstance(name, str) for name in symbols):
        raise ConstraintError(
            "expected a dict from names to constraints",
            place="symbols",
            hint="write {name: constraint}",
        )
    return {name: as_part(part, f"symbols[{name!r}]") for name, part in symbols.items()}
