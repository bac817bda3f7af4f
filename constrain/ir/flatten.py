"""Writes a symbol as the flat IR that the core loads (see `core.opcodes`)."""

from __future__ import annotations

from array import array
from typing import Any, NamedTuple

from ..core import opcodes as op
from . import expressions as ex
from .expressions import Expr, UnboundSource, counts
from .rules import Graph, Lexeme, Special, Symbol, TokenSet, UnorderedList

# Raise it when an opcode or its operands change, or when a front end is corrected to allow other
# texts. A constraint that was pickled with another version is then lowered again as it loads.
IR_VERSION = 2


class FlatIR(NamedTuple):
    code: bytes  # int32 instructions
    blob: bytes
    specials: tuple[tuple[Any, ...], ...]  # the fields of each `Special` or `TokenSet`


def flatten(start: Symbol, unbound: Expr | None = None) -> FlatIR:
    """`unbound` is a `quote` with no source. It becomes the first instruction, for `bind`."""
    writer = _Writer()
    if unbound is not None:
        writer.code += (op.QUOTE, 0, 0)
        writer.values[unbound] = 0
    first = writer.value(start)
    for rule in writer.rules:  # The list grows as rules name others, so nothing here recurses.
        writer.define(rule)
    writer.code += (op.START, first)
    return writer.finish()


def bind(ir: FlatIR, quote: Expr) -> FlatIR:
    """`ir`, with `quote` in place of its unbound one."""
    text, marks = quote.data
    first = array("i", (op.QUOTE, len(ir.blob), len(text))).tobytes()
    return ir._replace(code=first + ir.code[len(first) :], blob=ir.blob + text + marks)


class _Writer:
    def __init__(self) -> None:
        self.code: list[int] = []
        self.blob = bytearray()
        self.values: dict[Symbol | None, int] = {None: op.NO_SYMBOL}
        self.rules: list[Graph | UnorderedList] = []
        self.specials: list[tuple[Any, ...]] = []

    def finish(self) -> FlatIR:
        return FlatIR(array("i", self.code).tobytes(), bytes(self.blob), tuple(self.specials))

    def value(self, symbol: Any) -> int:
        values = self.values
        if symbol in values:
            return values[symbol]
        kind = type(symbol)
        if kind is Expr:
            if symbol.parts:
                self.write_parts(symbol)
            return self.write(symbol)
        if kind is Lexeme:
            inner = self.value(symbol.expr)
            flags = op.COMPARED * symbol.compared + op.TAKES_SPECIALS * symbol.takes_specials
            self.code += (op.LEXEME, inner, flags, counts(0, symbol.token_limit)[1])
        elif kind is Special:
            name = symbol.name.encode()
            self.code += (op.SPECIAL, len(self.specials), len(self.blob), len(name))
            self.specials.append((symbol.name, symbol.optional))
            self.blob += name
        elif kind is TokenSet:
            if symbol.is_last:
                tokens = self.token_set(symbol, _as_text(symbol), "inner")
                either = Graph(finals=[1])
                either.edges = [(0, tokens, 1), (0, self.token_set(symbol, ex.EMPTY, "end"), 1)]
                return self.value(either)
            return values[self.token_set(symbol, _as_text(symbol), "all")]
        else:
            self.code += (op.CALL, len(self.rules))
            self.rules.append(symbol)
        values[symbol] = number = len(values) - 1
        return number

    def token_set(self, tokens: TokenSet, text: Expr, part: str) -> Symbol:
        """Write one part of a set (see `runtime.token_sets`). Gives a symbol that stands for it."""
        fallback, written = self.value(text), TokenSet()
        self.code += (op.TOKEN_SET, len(self.specials), fallback)
        ranges = tuple(map(tuple, tokens.ranges))
        self.specials.append((tuple(tokens.names), ranges, tokens.negated, part))
        self.values[written] = len(self.values) - 1
        return written

    def write_parts(self, root: Expr) -> None:
        values = self.values
        path = [(root, iter(root.parts))]
        while path:
            for part in path[-1][1]:
                if part not in values:
                    if part.parts:
                        path.append((part, iter(part.parts)))
                        break
                    self.write(part)
            else:
                finished = path.pop()[0]
                if path:
                    self.write(finished)

    def write(self, expr: Expr) -> int:
        """Write one expression, whose parts are already written."""
        code, blob, values, opcode, data = self.code, self.blob, self.values, expr.opcode, expr.data
        if opcode == op.LITERAL:
            code += (opcode, len(blob), len(data))
            blob += data
        elif opcode == op.FRAGMENT:
            fragment = data[1] or _fragment(expr)
            code += (opcode, len(blob), len(fragment.code))
            blob += fragment.code
            blob += fragment.blob
        elif opcode in (op.CONCAT, op.UNION, op.INTERSECTION):
            code += (opcode, len(expr.parts))
            code += map(values.__getitem__, expr.parts)
        elif opcode == op.BYTES:
            code += (opcode, len(blob))
            blob += data
        elif opcode == op.REPEAT:
            code += (opcode, values[expr.parts[0]], *data)
        elif opcode == op.QUOTE:
            if data is None:
                raise UnboundSource
            code += (opcode, len(blob), len(data[0]))
            blob += b"".join(data)
        elif opcode == op.MULTIPLE:
            code += (opcode, data)
        elif opcode == op.AUTOMATON:
            parts = map(values.__getitem__, expr.parts)
            code += (opcode, len(data))
            for targets in data:
                code += (next(parts), len(targets))
                for target in targets:
                    code += (next(parts), target)
        else:
            code += (opcode, values[expr.parts[0]])
        values[expr] = number = len(values) - 1
        return number

    def define(self, rule: Graph | UnorderedList) -> None:
        value, values = self.value, self.values
        if isinstance(rule, UnorderedList):
            words = [op.UNORDERED_LIST, value(rule.item), value(rule.separator)]
            words += (*counts(rule.low, rule.high), len(rule.members))
            for member, required in rule.members:
                words += (value(member), required)
        else:
            edges: list[int] = []
            last = max(rule.finals, default=0)
            for source, symbol, target in rule.edges:
                number = values.get(symbol)
                edges += (source, value(symbol) if number is None else number, target)
                if source > last:
                    last = source
                if target > last:
                    last = target
            spare = min(rule.spare, op.UNBOUNDED)
            words = [op.GRAPH, rule.role, spare, last + 1, len(rule.finals), *rule.finals]
            words.append(len(rule.edges))
            words += edges
        self.code += words


def _as_text(tokens: TokenSet) -> Expr:
    names = ex.union(*(ex.literal(name.encode()) for name in tokens.names))
    if tokens.negated:
        return ex.intersection(_SOME_TEXT, ex.complement(names)) if tokens.names else _SOME_TEXT
    return ex.union(names, _SOME_TEXT) if tokens.ranges else names


def _any_character() -> Expr:
    def bytes_in(*ranges: tuple[int, int]) -> Expr:
        return ex.concat(*(ex.byte_range(*own) for own in ranges))

    tail = 0x80, 0xBF
    return ex.union(
        bytes_in((0x00, 0x7F)),
        bytes_in((0xC2, 0xDF), tail),
        bytes_in((0xE0, 0xE0), (0xA0, 0xBF), tail),
        bytes_in((0xE1, 0xEC), tail, tail),
        bytes_in((0xED, 0xED), (0x80, 0x9F), tail),
        bytes_in((0xEE, 0xEF), tail, tail),
        bytes_in((0xF0, 0xF0), (0x90, 0xBF), tail, tail),
        bytes_in((0xF1, 0xF3), tail, tail, tail),
        bytes_in((0xF4, 0xF4), (0x80, 0x8F), tail, tail),
    )


_SOME_TEXT = ex.repeat(_any_character(), 1)


def _fragment(expr: Expr) -> FlatIR:
    """Flatten a shared expression, and keep the result in it."""
    writer = _FragmentWriter()
    root = writer.value(expr.data[0])
    writer.code += (op.START, root)
    expr.data[1] = fragment = writer.finish()
    return fragment


class _FragmentWriter(_Writer):
    """Writes shared parts in line, so that fragments neither nest nor repeat each other."""

    def write(self, expr: Expr) -> int:
        if expr.opcode != op.FRAGMENT:
            return super().write(expr)
        inner = self.value(expr.data[0])
        self.code += (op.CONCAT, 1, inner)
        self.values[expr] = number = len(self.values) - 1
        return number
