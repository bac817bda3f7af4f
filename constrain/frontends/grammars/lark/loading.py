"""Runs Lark's loader on a text, with places for its errors and no files but those allowed."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from lark import Token, Tree
from lark.exceptions import GrammarError, UnexpectedInput, UnexpectedToken
from lark.grammar import Symbol
from lark.load_grammar import (
    Definition,
    GrammarBuilder,
    PackageResource,
    _get_parser,
    _translate_parser_exception,
    resolve_term_references,
    stdlib_loader,
)

from .... import pickling
from ....errors import ConstraintError
from ..ebnf.source import Source
from .usual_syntax import parse_usual

MAX_NESTING = 100
MAX_IMPORTS = 100

_NAME = "<grammar>"
_PIECE = re.compile(
    r"""(?x)
      (?: // | \# ) [^\n]*
    | " (?: \\["\\] | [^"\n] )*+ " i?
    | / (?: \\[/\\] | [^/] )*+ / [imslux]*
    | (?P<name> %?[A-Za-z_][A-Za-z_0-9]* )
    | (?P<opening> [(\[{] ) | (?P<closing> [)\]}] ) | (?P<unclosed> ["/] )
    """
)


class LarkSource(Source):
    """Lark forgets where a name stood, so a scan of our own finds that."""

    def __init__(self, text: object) -> None:
        super().__init__(text)
        self.unclosed: list[int] = []  # Brackets, once `mentions` has been read.

    @functools.cached_property
    def mentions(self) -> dict[str, list[int]]:
        """Reading it also refuses what Lark's parser must not meet."""
        mentions: dict[str, list[int]] = {}
        for piece in _PIECE.finditer(self.text):
            if piece.lastgroup == "name":
                mentions.setdefault(piece[0], []).append(piece.start())
            elif piece.lastgroup == "unclosed":  # Lark can take exponential time to find this out.
                what = "string" if piece[0] == '"' else "regex"
                reason, hint = f"this {what} is never closed", f"end it with {piece[0]}"
                raise self.bad_syntax(piece.start(), reason, hint)
            elif piece.lastgroup == "closing":
                del self.unclosed[-1:]
            elif piece.lastgroup == "opening":
                self.unclosed.append(piece.start())
            if len(self.unclosed) > MAX_NESTING:
                reason = f"brackets nest past the limit of {MAX_NESTING}"
                hint = "move some into a rule"
                raise self.refusal(piece.start(), reason, hint)
        return mentions

    def mention(self, name: str, otherwise: int) -> int:
        """The first place of `name` from `otherwise` on. An imported rule's names have none."""
        return next((at for at in self.mentions.get(name, ()) if at >= otherwise), otherwise)

    def place(self, token: Token, otherwise: int) -> int:
        """Where `token` stands, unless it is from an imported file."""
        at = token.start_pos
        return at if at is not None and self.text.startswith(token, at) else otherwise


class ImportFailure(ConstraintError):
    """Not an OSError, on which Lark would go on to look in the working directory."""


class Importer:
    """Finds imported grammars in `folders` and among Lark's own, and reads each file once."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.folders = folders
        self.files: dict[tuple[Any, str], tuple[Any, str]] = {}

    def find(self, base: str | PackageResource | None, path: str) -> tuple[Any, str]:
        """`base` is the importing file's folder, for a relative import. `path` has no `..`."""
        if (base, path) not in self.files:
            self.files[base, path] = self._read(base, path)
        return self.files[base, path]

    def _read(self, base: str | PackageResource | None, path: str) -> tuple[Any, str]:
        for folder in [*self.folders, *([base] if base and isinstance(base, str) else [])]:
            name = os.path.join(folder, path)
            if os.path.isfile(name):
                try:
                    with open(name, encoding="utf-8-sig") as file:
                        return name, file.read()
                except (OSError, UnicodeDecodeError) as error:
                    raise ImportFailure(
                        f"{name} can't be read ({error})",
                        hint="save it as UTF-8, where it can be opened",
                    ) from None
        try:
            return stdlib_loader(None, path)
        except OSError:
            where = "in the import paths, nor " if self.folders else ""
            raise ImportFailure(
                f"{path} is not {where}among Lark's own grammars",
                hint="name its folder in import_paths",
            ) from None

    __reduce__ = pickling.by_fields


class Loader(GrammarBuilder):
    """Loads on creation. `places` has each definition's offset, or that of its `%import`."""

    def __init__(self, source: LarkSource, importer: Importer) -> None:
        super().__init__(import_paths=[self._find])
        self.source, self.importer = source, importer
        self.places: dict[str, int] = {}
        self._place = 0  # Of the statement that is being loaded.
        usual = parse_usual(source.text)
        self._ignore_places = iter(
            usual.ignore_places if usual else source.mentions.get("%ignore", ())
        )
        self._imports = 0
        callers_error = sys.exception()
        try:
            if usual:
                self._load_usual(usual.trees)
            else:
                self.load_grammar(source.text, _NAME)
        except ConstraintError:
            raise
        except Exception as error:  # A bad grammar can also trip Lark's asserts, or its reporting.
            if cause := _first_syntax_error(error, callers_error):
                raise self._syntax_error(error, cause) from None
            raise source.refusal(self._place, str(error).rstrip("."), "correct it") from None
        finally:
            self.import_paths = []  # They refer to this, so its trees would wait for the collector.

    @property
    def definitions(self) -> dict[str, Definition]:
        return self._definitions

    @property
    def ignored(self) -> list[str]:
        return list(dict.fromkeys(self._ignore_names))

    def _load_usual(self, statements: list[Any]) -> None:
        imports: dict[tuple[str, ...], dict[str, str]] = {}
        for statement in statements:
            if statement.data == "import":
                path, _, aliases = self._unpack_import(statement, _NAME)
                imports.setdefault(path, {}).update(aliases)
        for path, aliases in imports.items():
            if path != ("common",) or not self._import_common(path, aliases):
                self.do_import(path, None, aliases, None)
        for statement in statements:
            if statement.data == "ignore":
                self._ignore(*statement.children)
            elif statement.data == "declare":
                for symbol in statement.children:
                    self._define(symbol.name, True, None)
            elif statement.data != "import":
                self._define(*self._unpack_definition(statement, None))

    def _import_common(self, path: Any, aliases: dict[str, str]) -> bool:
        """Without parsing that file again. Its trees are shared, as only `%extend` changes one."""
        name, _ = self.importer.find(None, "common.lark")
        known = _common_terminals() if isinstance(name, PackageResource) else {}
        new = {str(aliases[name]): one for name, one in known.items() if name in aliases}
        if len(new) < len(aliases) or not self._definitions.keys().isdisjoint(new):
            return False
        self._definitions.update(new)
        self.places.update(dict.fromkeys(new, path[0].start_pos))
        return True

    def _syntax_error(self, error: Exception, cause: UnexpectedInput) -> Exception:
        offset = cause.pos_in_stream or 0
        found = self.source.text[offset:].split("\n", 1)[0][:20].rstrip()
        if opened := [at for at in self.source.unclosed if at < offset and not found]:
            return self.source.bad_syntax(opened[-1], "this bracket is never closed", "close it")
        if isinstance(error, GrammarError) and isinstance(cause, UnexpectedToken):
            reason = _translate_parser_exception(_get_parser().parse, cause).rstrip(".")
        else:
            reason = f"unexpected {found!r}" if found else "the line ends too early"
        hint = (
            "this looks like GBNF, so use Gbnf"
            if "::=" in self.source.text[max(offset - 2, 0) : offset + 3]
            else 'a rule is written name: "text" other_rule | TERMINAL'
        )
        return self.source.bad_syntax(offset, reason, hint)

    def _find(self, base: Any, path: str) -> tuple[Any, str]:
        self._imports += 1
        if self._imports > MAX_IMPORTS:
            raise ImportFailure(
                f"imports pass the limit of {MAX_IMPORTS}", hint="see that no file imports itself"
            )
        return self.importer.find(base, path)

    def _unpack_import(self, stmt: Any, grammar_name: Any) -> Any:
        self._place = stmt.children[0].children[0].start_pos
        return super()._unpack_import(stmt, grammar_name)

    def do_import(self, dotted_path: Any, base_path: Any, aliases: Any, *rest: Any) -> None:
        place = dotted_path[0].start_pos
        try:
            super().do_import(dotted_path, base_path, aliases, *rest)
        except ImportFailure as error:
            raise self.source.refusal(place, error.reason, error.hint) from None
        except Exception as error:
            first_line = (str(error) or "a declared name is misused").partition("\n")[0]
            reason, hint = f"in the imported {'.'.join(dotted_path)}: {first_line}", "correct it"
            raise self.source.refusal(place, reason, hint) from None
        for name in self._definitions:
            self.places.setdefault(name, place)

    def _unpack_definition(self, tree: Any, mangle: Any) -> Any:
        self._place = next(c.start_pos or 0 for c in tree.children if isinstance(c, Token))
        name, is_term, body, parameters, options = super()._unpack_definition(tree, mangle)
        if is_term:
            _hide_references(body)
        return str(name), is_term, body, parameters, options

    def _define(self, name: str, is_term: bool, exp: Any, *rest: Any, **options: Any) -> None:
        if exp is None:
            self._place = self.source.mention(name, self.source.mention("%declare", 0))
        self.places[name] = self._place
        super()._define(name, is_term, exp, *rest, **options)

    def _ignore(self, exp_or_name: Any) -> None:
        self._place = next(self._ignore_places, self._place)
        super()._ignore(exp_or_name)
        _hide_references(exp_or_name)
        self.places.setdefault(self._ignore_names[-1], self._place)


@functools.cache
def _common_terminals() -> dict[str, Definition]:
    builder = GrammarBuilder()
    usual = parse_usual(stdlib_loader(None, "common.lark")[1])
    for statement in usual.trees if usual else ():
        builder._define(*builder._unpack_definition(statement, None))
    resolve_term_references({name: one.tree for name, one in builder._definitions.items()})
    return builder._definitions


def subtrees(body: Tree) -> list[Tree]:
    """`iter_subtrees`, in its order, for a tree that shares no part."""
    found = [body]
    for node in found:
        for child in reversed(node.children):
            if isinstance(child, Tree):
                found.append(child)
    found.reverse()
    return found


def _hide_references(body: Tree) -> None:
    """Lark would write one terminal into another here, with no limit and no places."""
    for node in subtrees(body):
        if node.data == "value" and isinstance(node.children[0], Symbol):
            node.data = "reference"


def _first_syntax_error(error: Any, callers_error: object) -> UnexpectedInput | None:
    """To describe one, Lark parses bad examples of its own, and can trip over those too."""
    found = None
    while error is not None and error is not callers_error:
        if isinstance(error, UnexpectedInput):
            found = error
        error = error.__context__
    return found
