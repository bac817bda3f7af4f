"""Parses the usual part of Lark's syntax into Lark's own trees, in a fraction of its time.

Templates, `%extend`, `%override` and every error are left to Lark's parser.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from lark import Token, Tree
from lark.grammar import NonTerminal, Terminal

_MAX_NESTING = 50
_COMMENT = r"\s*+(?://|\#)[^\n]*+"
_PIECE = re.compile(
    rf"""(?x) (?: {_COMMENT} | [ \t]++ )*+
    (?: (?P<RULE>     _?[a-z][_a-z0-9]*+ )
      | (?P<STRING>   " (?: [^"\\\n] | \\["\\]? )*+ " i? )
      | (?P<TERMINAL> _?[A-Z][_A-Z0-9]*+ )
      | (?P<bar>      (?: \r?\n \s*+ )? \| )
      | (?P<newline>  \r?\n \s*+ )
      | (?P<REGEXP>   / (?: [^/\\] | \\[/\\]? )++ / [imslux]*+ )
      | (?P<NUMBER>   [0-9]++ )
      | (?P<RULE_MODIFIERS> (?: !\?? | \?!? ) (?=[_a-z]) )
      | (?P<OP>       [+*?] (?![0-9]) )
      | (?P<sign>     %ignore | %import | %declare | -> | \.\. | (?s:.) )
    )"""
)


class Statements(NamedTuple):
    trees: list[Tree]
    ignore_places: list[int]


class _Unusual(Exception):
    pass


def parse_usual(text: str) -> Statements | None:
    try:
        return _Parser(text).statements()
    except _Unusual:
        return None


class _Parser:
    def __init__(self, text: str) -> None:
        self.pieces: list[Any] = list(_PIECE.finditer(text + "\n"))
        self.kinds = [p["sign"] or p.lastgroup for p in self.pieces] + ["end"]
        self.at = 0

    def skip(self, kind: str) -> bool:
        found = self.kinds[self.at] == kind
        self.at += found
        return found

    def token(self, *kinds: str) -> Token:
        kind = self.kinds[self.at]
        if kind not in kinds:
            raise _Unusual
        piece = self.pieces[self.at]
        self.at += 1
        return Token(kind, piece[piece.lastgroup], piece.start(piece.lastgroup))

    def expect(self, kind: str) -> None:
        if not self.skip(kind):
            raise _Unusual

    def statements(self) -> Statements:
        found = Statements([], [])
        while not self.skip("end"):
            kind = self.kinds[self.at]
            if kind == "%ignore":
                found.ignore_places.append(self.token(kind).start_pos or 0)
                found.trees.append(Tree("ignore", [self.expansions(0)]))
            elif self.skip("%import"):
                found.trees.append(self.imported())
            elif self.skip("%declare"):
                found.trees.append(self.declared())
            elif kind != "newline":
                found.trees.append(self.definition())
            self.expect("newline")
        return found

    def definition(self) -> Tree:
        has_modifiers = self.kinds[self.at] == "RULE_MODIFIERS"
        modifiers: list[Any] = [self.token("RULE_MODIFIERS")] if has_modifiers else []
        name = self.token("RULE") if has_modifiers else self.token("RULE", "TERMINAL")
        priority: list[Any] = [self.token("NUMBER")] if self.skip(".") else []
        self.expect(":")
        body = self.expansions(0)
        if name.type == "TERMINAL":
            return Tree("term", [name, *priority, body])
        head: list[Any] = [Tree("rule_modifiers", modifiers), name, Tree("template_params", [])]
        return Tree("rule", [*head, Tree("priority", priority), body])

    def imported(self) -> Tree:
        parts: list[Any] = [Tree("import_lib", self.names("."))]
        if self.skip("->"):
            parts.append(self.token("RULE", "TERMINAL"))
        elif self.skip("("):
            parts.append(Tree("name_list", self.names(",")))
            self.expect(")")
        return Tree("import", parts)

    def declared(self) -> Tree:
        names: list[Any] = []
        while not names or self.kinds[self.at] == "TERMINAL":
            name = self.token("TERMINAL").value
            names.append(Terminal(name, name[0] == "_"))
        return Tree("declare", names)

    def names(self, separator: str) -> list[Any]:
        names = [self.token("RULE", "TERMINAL")]
        while self.skip(separator):
            names.append(self.token("RULE", "TERMINAL"))
        return names

    def expansions(self, depth: int) -> Tree:
        if depth > _MAX_NESTING:
            raise _Unusual
        branches: list[Any] = []
        while True:
            branch = Tree("expansion", self.items(depth))
            if self.kinds[self.at] == "->":
                self.at += 1
                branch = Tree("alias", [branch, NonTerminal(self.token("RULE").value)])
            branches.append(branch)
            if self.kinds[self.at] != "bar":
                return Tree("expansions", branches)
            self.at += 1

    def items(self, depth: int) -> list[Any]:
        items: list[Any] = []
        kinds = self.kinds
        while True:
            kind = kinds[self.at]
            if kind == "RULE" or kind == "TERMINAL":
                name = self.pieces[self.at][kind]
                symbol = NonTerminal(name) if kind == "RULE" else Terminal(name, name[0] == "_")
                item: Tree = Tree("value", [symbol])
                self.at += 1
            elif kind == "STRING" or kind == "REGEXP":
                literal: Tree = Tree("literal", [self.token(kind)])
                if kinds[self.at] == ".." and kind == "STRING":
                    self.at += 1
                    literal = Tree("range", [*literal.children, self.token(kind)])
                item = Tree("value", [literal])
            elif kind == "(" or kind == "[":
                self.at += 1
                item = self.expansions(depth + 1)
                self.expect(")" if kind == "(" else "]")
                item = item if kind == "(" else Tree("maybe", [item])
            else:
                return items
            if kinds[self.at] == "OP":
                item = Tree("expr", [item, self.token("OP")])
            elif kinds[self.at] == "~":
                counts = [self.token("~").update(type="TILDE"), self.token("NUMBER")]
                counts += [self.token("NUMBER")] if self.skip("..") else []
                item = Tree("expr", [item, *counts])
            items.append(item)
