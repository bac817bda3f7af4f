"""A loaded grammar with its templates applied and each terminal made one pattern, as Lark does it.

Lark's own `compile` goes on to multiply out every optional, and sets no limit on templates or
terminals. So the steps before that are taken here, by its transformers, a node at a time.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple, TypeVar

from lark import Tree
from lark.exceptions import GrammarError
from lark.grammar import NonTerminal, RuleOptions, Symbol, Terminal
from lark.lexer import Pattern, PatternRE, PatternStr, TerminalDef
from lark.load_grammar import PrepareAnonTerminals, PrepareLiterals, TerminalTreeToPattern

from ..ebnf.traversals import postorder
from .loading import Loader, subtrees

MAX_PATTERN_CHARACTERS = 2_000_000  # Over all terminals and their parts.
MAX_TEMPLATE_NODES = 100_000

# Lark would `eval` these, which changes only the escapes below. It keeps others as they are.
_PLAIN_LITERAL = re.compile(r"""(["/]) (?: [^\\\n\r\0] | \\[^\\"'Uux\n\r\0] )+ \1""", re.VERBOSE)
_CONTROL_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\r": "\r", "\\f": "\f"}

Value = TypeVar("Value")


class Rule(NamedTuple):
    body: Any  # A tree of expansions, expansion, alias, maybe and expr nodes, over symbols.
    options: RuleOptions


def _inner_nodes(body: Tree) -> list[Any]:
    """`subtrees`, less those that only wrap a symbol or a literal, which are most."""
    found = [body]
    for node in found:
        for child in reversed(node.children):
            if isinstance(child, Tree) and (
                child.data != "value" or getattr(child.children[0], "data", "") == "template_usage"
            ):
                found.append(child)
    found.reverse()
    return found


def _unwrapped(node: Any) -> Tree:
    """A terminal's node, less the layers that only hold it."""
    while len(node.children) == 1 and node.data in ("value", "expansion", "expansions"):
        node = node.children[0]
    return node


def transform(body: Tree, combine: Callable[[Tree, list[Any]], Value]) -> Value:
    """From the leaves up, without recursion, and in the order of Lark's own transformers."""
    done: dict[int, Value] = {}
    for node in subtrees(body):
        children: list[Any] = node.children[:]
        for index, child in enumerate(children):
            if isinstance(child, Tree):
                children[index] = done[id(child)]
        done[id(node)] = combine(node, children)
    return done[id(body)]


def is_plain_text(pattern: Pattern) -> bool:
    return isinstance(pattern, PatternStr) and bool(pattern.value) and not pattern.flags


class Definitions:
    """`embedded` names become terminals without a pattern, as declared ones are."""

    def __init__(self, loader: Loader, embedded: Collection[str]) -> None:
        self.source, self.places, self.ignored = loader.source, loader.places, loader.ignored
        self.rules: dict[str, Rule] = {}
        self.declared = {name for name, d in loader.definitions.items() if d.tree is None}
        self.words: dict[Pattern, list[str]] = {}  # Of each pattern that only lists texts.
        self._loaded = loader.definitions
        self._embedded = embedded
        self._place = 0  # Of the definition in hand.
        self._template_nodes = 0
        self._anonymous: dict[tuple[object, ...], Terminal] = {}
        self._queue: list[tuple[str, str, dict[str, Symbol]]] = []  # name, template, arguments
        self._nodes: dict[str, list[Any]] = {}  # By rule or template, its `_inner_nodes`.

        terminals = list(self._named_terminals())
        self._namer = PrepareAnonTerminals(terminals)  # It adds to the list.
        self._named = self._namer.pattern  # Lark makes a new wrapper at each look-up.
        self._namer.term_set.update(embedded)
        for name, definition in self._loaded.items():
            if not definition.is_term and definition.tree is not None:
                self._check(name)
                if not definition.params:
                    self._queue.append((name, name, {}))
        for name, template, arguments in self._queue:  # It grows as templates are used.
            self._add_rule(name, template, arguments)
        self.terminals = {terminal.name: terminal for terminal in terminals}
        for name in self.ignored:
            if name not in self.terminals:
                reason, hint = f"the ignored terminal {name} has no pattern", "define or import it"
                raise self.source.refusal(
                    self.source.mention(name, self.places[name]), reason, hint
                )

    def _refusal(self, name: str, reason: str, hint: str) -> Exception:
        return self.source.refusal(self.source.mention(name, self._place), reason, hint)

    def _named_terminals(self) -> Iterator[TerminalDef]:
        patterns: dict[int, Pattern] = {}
        nodes: dict[int, Tree] = {}
        seen: set[int] = set()
        needs: dict[int, list[int]] = {}
        length = 0

        def inputs(key: int) -> list[int]:
            node = nodes[key]
            needs[key] = keys = []
            for part in [self._referred(node)] if node.data == "reference" else node.children:
                if isinstance(part, Tree):
                    inner = _unwrapped(part)
                    nodes[id(inner)] = inner
                    keys.append(id(inner))
            return keys

        for name, definition in self._loaded.items():
            if not definition.is_term or definition.tree is None:
                continue
            self._place = self.places[name]
            top = _unwrapped(definition.tree)
            nodes[id(top)] = top
            for key in postorder([id(top)], inputs, seen):
                if not all(map(patterns.__contains__, needs[key])):
                    reason = f"the terminal {name} holds itself"
                    hint = "write it as a rule, in lower case"
                    raise self.source.refusal(self._place, reason, hint)
                patterns[key] = pattern = self._pattern(nodes[key], patterns)
                is_new = nodes[key].data == "expr" or len(nodes[key].children) > 1
                length += len(pattern.value) * is_new
                if max(length, len(pattern.value)) > MAX_PATTERN_CHARACTERS:
                    raise self._too_long()
            yield TerminalDef(name, patterns[id(top)], definition.options)

    def _too_long(self) -> Exception:
        reason = (
            f"written out, the terminals pass the limit of {MAX_PATTERN_CHARACTERS:,} characters"
        )
        hint = "write the large ones as rules"
        return self.source.refusal(self._place, reason, hint)

    def _referred(self, reference: Any) -> Tree:
        (symbol,) = reference.children
        definition = self._loaded.get(symbol.name)
        if definition is None and symbol.name not in self._embedded:
            raise self._undefined(symbol)
        if definition is None or not definition.is_term or definition.tree is None:
            reason = f"a terminal holds only patterns, which {symbol.name} is not"
            hint = "use a rule here"
            raise self._refusal(symbol.name, reason, hint)
        return definition.tree

    def _undefined(self, symbol: Symbol) -> Exception:
        kind = "terminal" if symbol.is_term else "rule"
        reason, hint = f"the {kind} {symbol.name} is not defined", "define it, or %import it"
        return self._refusal(symbol.name, reason, hint)

    def _pattern(self, node: Tree, patterns: dict[int, Pattern]) -> Pattern:
        if node.data == "reference":
            return patterns[id(_unwrapped(self._referred(node)))]
        if node.data in ("literal", "range"):
            return self._literal(node)
        if node.data in ("alias", "template_usage"):
            reason, hint = "a terminal can hold no alias or template", "write it as a rule"
            raise self.source.refusal(self._place, reason, hint)
        if node.data == "expr":
            self.counts(node, self._place)
        parts = [patterns[id(_unwrapped(c))] if isinstance(c, Tree) else c for c in node.children]
        if sum(len(part.value) for part in parts) > MAX_PATTERN_CHARACTERS:
            raise self._too_long()
        try:
            pattern = getattr(TerminalTreeToPattern(), node.data)(parts)
        except Exception as error:  # Lark measures branches with `re`, and then with `regex`.
            problem = "it nests too deeply" if isinstance(error, RecursionError) else error
            reason, hint = f"this terminal is no valid regex ({problem})", "correct it"
            raise self.source.refusal(self._place, reason, hint) from None
        if node.data == "expansions" and all(map(is_plain_text, parts)):
            self.words[pattern] = [part.value for part in parts]
        return pattern

    def _literal(self, node: Any) -> Pattern:
        text = node.children[0].value
        if node.data == "literal" and _PLAIN_LITERAL.fullmatch(text):
            value = text[1:-1]
            for escape, character in _CONTROL_ESCAPES.items() if "\\" in value else ():
                value = value.replace(escape, character)
            return (PatternStr if text[0] == '"' else PatternRE)(value, (), text)
        try:
            (pattern,) = getattr(PrepareLiterals(), node.data)(*node.children).children
            pattern.value.encode()
        except (GrammarError, AssertionError, ValueError) as error:
            reason, hint = "this literal has an escape that spells no character", "correct it"
            if isinstance(error, AssertionError):
                reason, hint = "a range runs between single characters", 'write it as "a".."z"'
            elif isinstance(error, GrammarError) and len(error.args) == 1:
                reason, hint = str(error), "correct it"
            place = self.source.place(node.children[0], self._place)
            raise self.source.refusal(place, reason, hint) from None
        return pattern

    def counts(self, node: Any, place: int) -> tuple[int, int | None]:
        """Of an `expr` node."""
        _, sign, *numbers = node.children
        if not numbers:
            return {"?": (0, 1), "*": (0, None), "+": (1, None)}[sign]
        return self.source.counts(self.source.place(sign, place), numbers[0], numbers[-1])

    def _check(self, name: str) -> None:
        """What can be checked without arguments, so also in a template that is never used."""
        definition = self._loaded[name]
        self._place = self.places[name]
        for index, parameter in enumerate(definition.params):
            if parameter in self._loaded or parameter in definition.params[:index]:
                raise self._refusal(parameter, f"the name {parameter} is taken", "use another")
        branches = [definition.tree]
        for branch in branches:  # `%extend` puts its alternatives one level down.
            branches += branch.children if branch.data == "expansions" else ()
        outermost = set(map(id, branches))
        self._nodes[name] = _inner_nodes(definition.tree)
        for node in self._nodes[name]:
            for child in node.children:
                is_value = isinstance(child, Tree) and child.data == "value"
                if is_value and isinstance(child.children[0], Symbol):
                    self._check_defined(child.children[0], definition.params)
            if node.data == "expr":
                self.counts(node, self._place)
            elif node.data == "template_usage":
                self._check_defined(node.children[0], definition.params)
            elif node.data == "alias" and (name.startswith("_") or id(node) not in outermost):
                alias = node.children[1].name
                reason = f"the alias {alias} stands in brackets or in an inlined rule"
                hint = "take it out"
                raise self._refusal(alias, reason, hint)

    def _check_defined(self, symbol: Symbol, parameters: Collection[str]) -> None:
        if symbol.name not in parameters and symbol.name not in self._embedded:
            known = self._loaded.get(symbol.name)
            if known is None or known.is_term != symbol.is_term:
                raise self._undefined(symbol)

    def _add_rule(self, name: str, template: str, arguments: dict[str, Symbol]) -> None:
        definition = self._loaded[template]
        self._place = self.places[template]
        self._namer.rule_options = definition.options
        if arguments:
            self._template_nodes += len(subtrees(definition.tree))
        done: dict[int, Any] = {}
        for node in self._nodes[template]:
            children = []
            for child in node.children:
                if isinstance(child, Tree):
                    child = done.get(id(child)) or self._leaf(child.children[0], arguments)
                    if isinstance(child, NonTerminal) and node.data != "template_usage":
                        self._check_arguments(child.name, 0)
                children.append(child)
            if node.data == "template_usage":
                called = arguments.get(children[0].name, children[0])
                done[id(node)] = self._instance(called, children[1:])
            else:
                done[id(node)] = children[0] if node.data == "value" else Tree(node.data, children)
        self.rules[name] = Rule(done[id(definition.tree)], definition.options)

    def _leaf(self, value: Any, arguments: dict[str, Symbol]) -> Symbol:
        """What a symbol, a literal or a range stands for in the rule in hand."""
        if not isinstance(value, Tree):
            return self._symbol(value, arguments)
        ends: list[Any] = value.children
        key = self._namer.rule_options.keep_all_tokens, ends[0].value, ends[-1].value, value.data
        if key not in self._anonymous:
            self._anonymous[key] = terminal = self._named(self._literal(value))
            self.places.setdefault(terminal.name, self.source.place(ends[0], self._place))
        return self._anonymous[key]

    def _symbol(self, symbol: Symbol, arguments: dict[str, Symbol]) -> Symbol:
        if symbol.name in arguments:
            return arguments[symbol.name]
        if symbol.name in self._embedded or symbol.name in self.declared:
            return Terminal(symbol.name, filter_out=symbol.name.startswith("_"))
        return symbol

    def _check_arguments(self, name: str, count: int) -> None:
        expected = len(self._loaded[name].params) if name in self._loaded else 0
        if count != expected:
            reason = f"{name} takes {expected} template arguments, not {count}"
            hint = "correct the call"
            raise self._refusal(name, reason, hint)

    def _instance(self, template: Symbol, arguments: list[Symbol]) -> NonTerminal:
        self._check_arguments(template.name, len(arguments))
        name = f"{template.name}{{{','.join(argument.name for argument in arguments)}}}"
        if name not in self.places:
            self._template_nodes += len(name) // 16
            if self._template_nodes > MAX_TEMPLATE_NODES:
                reason = (
                    f"written out, the templates pass the limit of {MAX_TEMPLATE_NODES:,} parts"
                )
                hint = "see that none calls itself with a growing argument"
                raise self._refusal(template.name, reason, hint)
            self.places[name] = self.places[template.name]
            parameters = self._loaded[template.name].params
            self._queue.append((name, template.name, dict(zip(parameters, arguments, strict=True))))
        return NonTerminal(name)
