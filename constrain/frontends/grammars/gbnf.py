"""The constraint for the grammar syntax of llama.cpp and XGrammar, and its reader."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Iterator

from ...errors import ConstraintError
from ...ir.expressions import literal
from ...ir.rules import Symbol
from ...runtime.constraint import Constraint
from ..characters import ALL_CHARACTERS, LAST_CODE_POINT, CharSet, char_set, intersect, negate, utf8
from ..collector import without_collections
from ..compose.free_text import MAX_MARKER_CHARACTERS, text_without
from ..refusals import as_reason
from ..regex import ecma_pattern
from ..schema.strings import JSON_ALPHABET
from .ebnf import tree
from .ebnf.lowering import lower, unproductive_rule
from .ebnf.source import Source, checked_start
from .ebnf.tokens import mark_last_tokens, token_set
from .ebnf.tree import Node, Rules

_GAP = r"(?:[ \t\r\n]|\#[^\r\n]*+)*+"
_STRING = r'"(?:[^"\\]|\\.)*+"'
_ATTRIBUTES = r"\[[^\]\n]*+\]"
_PIECE = rf"""(?sx) [ \t]*+ (?:
      (?P<newline>  [\r\n] {_GAP} | \Z )
    | (?P<comment>  \#[^\r\n]* )
    | (?P<head>     (?P<defined> NAME ) (?P<attributes> {_ATTRIBUTES} )? \s*+ ::= {_GAP} )
    | (?P<regex>    Regex\( (?P<pattern>{_STRING}) (?:,\s*+json_string=(?P<json>true|false))? \) )
    | (?P<name>     NAME )
    | (?P<string>   {_STRING} )
    | (?P<set>      \[ (?: [^\]\\] | \\. )*+ \] )
    | (?P<count>    \{{ \s*+ (?P<low>[0-9]++) \s*+ (?: , \s*+ (?:-1|(?P<high>[0-9]*+)) \s*+ )? \}} )
    | (?P<until>    ! < [^>\[] [^>]*+ > [ \t]*+ \* )
    | (?P<token>    !? < [^>]++ > )
    | (?P<bar>      \| {_GAP} )
    | (?P<sign>     \(= | . )
    )"""
# A dot is any character in llama.cpp, and may be part of a name in XGrammar.
_NAMES = {False: "[A-Za-z0-9_-]++", True: "[A-Za-z0-9_-][A-Za-z0-9_.-]*+"}
_RULE_HEAD = re.compile(rf"(?m)^\ufeff?[ \t]*+([\w.-]++)(?:{_ATTRIBUTES})?\s*+::=")
_CHARACTER = re.compile(r"(?s)\\(?:x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)|.")
_ESCAPES = dict(zip("0abefnrtv", "\0\a\b\x1b\f\n\r\t\v", strict=True)) | {
    char: char for char in "\\\"'[]-?/^$.*+(){}|"
}
_MACROS = ("TagDispatch", "TokenTagDispatch", "Token", "ExcludeToken", "Regex", "Substring")
_ATTRIBUTE = re.compile(r'(\w+)(?:\s*=\s*(?:"[^"]*"|[^,\]]*))?')
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_STRAY = {  # A reason and a hint, by the character at which no token matches.
    '"': ("this string is never closed", 'end it with "'),
    "[": ("this class is never closed", "end it with ]"),
    "{": ("expected a count", "write {n}, {n,} or {n,m}"),
    "<": ("this token is never closed", "end it with >"),
    "!": ("only a token can be negated", "write !<name>, or [^...] for characters"),
    "'": ("a string stands in double quotes", "use those"),
}


class Gbnf(Constraint):
    """The texts of a grammar in llama.cpp's or XGrammar's syntax, from the rule `start`."""

    text: str
    start: str

    def __init__(self, text: str, *, start: str = "root") -> None:
        self.text, self.start = text, checked_start(start)
        with without_collections():
            super().__init__((text, start))

    @staticmethod
    def recognizes(text: str) -> bool:
        """Whether `text` is meant as GBNF and not as Lark: some line begins a rule with `::=`."""
        return _RULE_HEAD.search(text) is not None

    def _lower(self) -> Symbol:
        source = Source(self.text)
        reader = _Reader(source)
        rules = reader.read()
        if self.start not in rules:
            raise source.no_such_start(self.start)
        if culprit := unproductive_rule(rules, self.start):
            if reader.empty_class is not None:
                reason = "this class holds no character"
                hint = "list some, and write a bracket as \\]"
                raise source.refusal(reader.empty_class, reason, hint)
            raise source.unproductive(reader.definitions[culprit], culprit)
        if reader.has_tokens:
            mark_last_tokens(rules, self.start, lambda symbol: symbol)
        return lower(rules, [self.start])[0]

    def __repr__(self) -> str:
        start = "" if self.start == "root" else f", start={self.start!r}"
        return f"Gbnf({self.text!r}{start})"


@functools.cache
def _piece_pattern(has_dots: bool) -> re.Pattern[str]:
    return re.compile(_PIECE.replace("NAME", _NAMES[has_dots]))


def _start(piece: re.Match[str]) -> int:
    return piece.start(piece.lastgroup or 0)


class _Group:
    """A rule's body or a parenthesis, as far as it has been read."""

    def __init__(self, offset: int, is_hint: bool = False) -> None:
        self.offset = offset
        self.is_hint = is_hint  # XGrammar's `(=...)`, which says what follows and allows no less.
        self.branches: list[Node] = []
        self.items: list[Node] = []

    def end_branch(self) -> None:
        self.branches.append(tree.sequence(*self.items))
        self.items = []

    def close(self) -> Node:
        self.end_branch()
        return tree.choice(*self.branches)


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.rules: Rules = {}
        self.definitions: dict[Hashable, int] = {}  # By rule, its offset.
        self.uses: dict[str, int] = {}
        self.spelled: dict[str, Node] = {}
        self.leaves: dict[str | CharSet, Node] = {}
        self.run_on: int | None = None  # The rule's first string or class that holds a line break.
        self.empty_class: int | None = None  # The first one.
        self.has_tokens = False
        self.names = set(_RULE_HEAD.findall(source.text))

    def read(self) -> Rules:
        has_dots = any("." in name for name in self.names)
        pieces = _piece_pattern(has_dots).finditer(self.source.text)
        head = next((one for one in pieces if one.lastgroup not in ("comment", "newline")), None)
        if head and head.lastgroup != "head":
            reason, hint = "expected a rule, as in name ::= ...", "begin with one"
            raise self.source.refusal(_start(head), reason, hint)
        while head:
            name = head["defined"]
            self.check_attributes(head)
            self.definitions[name] = _start(head)
            self.rules[name], head = self.body(pieces)  # The last definition counts.
        for name, offset in self.uses.items():
            if name not in self.rules:
                reason = f"the rule {name} is not defined"
                hint = "define it, or put text in double quotes"
                raise self.source.refusal(offset, reason, hint)
        return self.rules

    def check_attributes(self, head: re.Match[str]) -> None:
        """Those about captures leave the texts as they are."""
        for attribute in _ATTRIBUTE.finditer(self.source.text, *head.span("attributes")):
            if "capture" not in attribute[1]:
                reason = f"XGrammar's attribute {attribute[1]} is not supported"
                hint = 'leave it out; Lark with dialect="llguidance" has lazy and max_tokens'
                raise self.source.refusal(attribute.start(), reason, hint)

    def body(self, pieces: Iterator[re.Match[str]]) -> tuple[Node, re.Match[str] | None]:
        """A rule's body, and the head of the next rule."""
        self.run_on = None
        groups, head = [_Group(0)], None
        kind: str | None = None
        for piece in pieces:
            previous, kind, group = kind, piece.lastgroup, groups[-1]
            text = piece[kind or 0]
            if kind == "head":
                if len(groups) > 1 or previous == "newline":
                    head = piece
                    break
                reason = "a rule begins before the last one has ended"
                hint = 'give each its own line, and write an empty last alternative as ""'
                raise self.refusal(_start(piece), reason, hint)
            if kind == "bar":
                group.end_branch()
            elif kind == "count" or text in _REPEATS:
                if not group.items:
                    reason, hint = f"{text} has nothing to repeat", "put it after an item"
                    raise self.refusal(_start(piece), reason, hint)
                counts = _REPEATS.get(text) or self.counts(piece)
                group.items[-1] = tree.repeat(group.items[-1], *counts)
            elif text in ("(", "(="):
                groups.append(_Group(_start(piece), text == "(="))
            elif text == ")" and len(groups) > 1:
                groups.pop()
                groups[-1].items += [] if group.is_hint else [group.close()]
            elif kind == "regex" and "Regex" not in self.names:
                group.items.append(self.regex(piece))
            elif kind == "regex":  # A rule of that name, before a string in parentheses.
                string = self.string(piece["pattern"], piece.start("pattern"))
                group.items += [tree.call("Regex"), string]
            elif kind not in ("comment", "newline"):
                group.items.append(self.item(kind, text, _start(piece)))
        if len(groups) > 1:
            raise self.refusal(
                groups[-1].offset, "this parenthesis is never closed", "end it with )"
            )
        return groups[0].close(), head

    def refusal(self, offset: int, reason: str, hint: str) -> ConstraintError:
        """A missing quote shows only later, as some other fault."""
        if self.run_on is None:
            return self.source.refusal(offset, reason, hint)
        return self.source.refusal(self.run_on, *_STRAY[self.source.text[self.run_on]])

    def counts(self, piece: re.Match[str]) -> tuple[int, int | None]:
        high = piece["high"] or None if "," in piece[0] else piece["low"]
        return self.source.counts(_start(piece), piece["low"], high)

    def item(self, kind: str | None, text: str, offset: int) -> Node:
        if kind == "name":
            if text in _MACROS and text not in self.names:
                reason = f"XGrammar's macro {text} is not supported"
                hint = "write it as rules, or use a StructuralTag or a Lark grammar"
                raise self.refusal(offset, reason, hint)
            self.uses.setdefault(text, offset)
            return tree.call(text)
        if kind == "string" or kind == "set":
            if self.run_on is None and "\n" in text:
                self.run_on = offset
            if text not in self.spelled:
                self.spelled[text] = (self.string if kind == "string" else self.set)(text, offset)
            return self.spelled[text]
        if kind == "token":
            negated, self.has_tokens = text.startswith("!"), True
            return tree.opaque(token_set(self.source, offset, text[negated:], negated=negated))
        if kind == "until" and len(text) <= MAX_MARKER_CHARACTERS:
            return tree.opaque(text_without((text[1 : text.index(">") + 1],)))
        if text == ".":
            return self.leaf(ALL_CHARACTERS)
        unknown = f"{text[0]!r} means nothing here", "put text in double quotes"
        raise self.refusal(offset, *_STRAY.get(text[0], unknown))

    def regex(self, piece: re.Match[str]) -> Node:
        """The one macro that XGrammar prints for a JSON Schema."""
        pattern = self.unescaped(piece["pattern"], piece.start("pattern"))
        spell = JSON_ALPHABET.spell if piece["json"] == "true" else utf8
        try:
            ecma_pattern(pattern, spell)  # For the places of its errors.
            texts = ecma_pattern(f"^(?:{pattern})$", spell)
        except ConstraintError as error:
            reason = f"in this pattern, {as_reason(error)}"
            raise self.source.refusal(_start(piece), reason, error.hint) from None
        return tree.opaque(texts)

    def string(self, text: str, offset: int) -> Node:
        return self.leaf(self.unescaped(text, offset))

    def unescaped(self, text: str, offset: int) -> str:
        if "\\" not in text:
            return text[1:-1]
        characters = []
        for code, spelling in self.characters(offset + 1, offset + len(text) - 1):
            if 0xD800 <= code <= 0xDFFF or code > LAST_CODE_POINT:
                reason = f"{spelling[0]} is no character"
                hint = "write one past U+FFFF as \\U0001F600"
                raise self.refusal(spelling.start(), reason, hint)
            characters.append(chr(code))
        return "".join(characters)

    def set(self, text: str, offset: int) -> Node:
        negated = text.startswith("[^")
        members = self.characters(offset + 1 + negated, offset + len(text) - 1)
        ranges = []
        index = 0
        while index < len(members):
            low, spelling = members[index]
            index += 3 if index + 2 < len(members) and members[index + 1][1][0] == "-" else 1
            high = members[index - 1][0]
            if high < low:
                reason = "this range runs backwards"
                hint = "swap its ends, or write a hyphen as \\-"
                raise self.refusal(spelling.start(), reason, hint)
            ranges.append((low, min(high, LAST_CODE_POINT)))
        chars = intersect(negate(char_set(ranges)) if negated else char_set(ranges), ALL_CHARACTERS)
        if not chars:
            self.empty_class = self.empty_class or offset
            return tree.NOTHING
        single = len(chars) == 1 and chars[0][0] == chars[0][1]
        return self.leaf(chr(chars[0][0]) if single else chars)

    def characters(self, start: int, end: int) -> list[tuple[int, re.Match[str]]]:
        found = []
        for spelling in _CHARACTER.finditer(self.source.text, start, end):
            text = spelling[0]
            if len(text) == 2 and text[1] not in _ESCAPES:
                reason = f"{text} is no escape"
                hint = (
                    "there are C's escapes, a backslash before punctuation, and \\x, \\u and \\U "
                    "with 2, 4 and 8 hexadecimal digits"
                )
                raise self.refusal(spelling.start(), reason, hint)
            plain = _ESCAPES[text[1]] if len(text) == 2 else text
            found.append((ord(plain) if len(plain) == 1 else int(text[2:], 16), spelling))
        return found

    def leaf(self, value: str | CharSet) -> Node:
        if not value:
            return tree.EMPTY
        if value not in self.leaves:
            expr = literal(value.encode()) if isinstance(value, str) else utf8(value)
            self.leaves[value] = tree.terminal(expr)
        return self.leaves[value]
