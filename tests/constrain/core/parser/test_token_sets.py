"""Tokens that are allowed other than as text: sets of them, and names that literals spell."""

import random

import pytest

from constrain import Choice, ConstraintError, Gbnf, JsonSchema, Lark, Regex
from constrain.frontends.compose.free_text import text_without
from constrain.ir.expressions import byte_range, literal, repeat
from constrain.ir.rules import Graph, Lexeme, TokenSet, sequence
from constrain.runtime.constraint import Constraint
from tests.support import accepted_tokens, allowed_tokens, random_walk, vocabulary_of

END, AB, THINK, CLOSE, UNNAMED = range(256, 261)
NAMES = {"<think>": THINK, "</think>": CLOSE, "<end>": END}
VOCABULARY = vocabulary_of(b"ab", None, None, None, special_tokens=NAMES)
TEXT = [*range(256), AB]


class Symbols(Constraint):
    def __init__(self, symbol):
        self.symbol = symbol
        super().__init__(object())

    def _lower(self):
        return self.symbol


def mask_after(constraint, *tokens, budget=None):
    matcher = constraint.compile(VOCABULARY).matcher(budget)
    assert all(map(matcher.accept, tokens))
    assert allowed_tokens(matcher) == accepted_tokens(matcher)
    return allowed_tokens(matcher)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (TokenSet(ranges=[(1, 3), (255, UNNAMED)]), [1, 2, 3, 255, AB, THINK, CLOSE, UNNAMED]),
        (TokenSet(["ab", "<think>"]), [AB, THINK]),
        (TokenSet(negated=True), [*TEXT, THINK, CLOSE]),
        (TokenSet(["</think>"], [(0, 254)], negated=True), [255, AB, THINK]),
        (TokenSet(["<end>"], is_last=True), [END]),
        (TokenSet(["<end>", "ab"], is_last=True), [END, AB]),
        (TokenSet(["ab"], is_last=True), [AB]),
    ],
)
@pytest.mark.parametrize("budget", [None, 2])
def test_a_set_takes_one_of_its_tokens(tokens, expected, budget):
    assert mask_after(Symbols(tokens), budget=budget) == expected
    if expected != [END]:
        assert mask_after(Symbols(tokens), expected[-1], budget=budget) == [END]


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        (TokenSet(["<nope>"], negated=True), "no special token '<nope>'"),
        (TokenSet(ranges=[(5, 261)]), "5 to 261 is not a range"),
        (TokenSet(ranges=[(END, END)]), "256 is an end token"),
        (TokenSet(ranges=[(0, UNNAMED)], negated=True), "holds none"),
    ],
)
def test_a_set_that_the_vocabulary_lacks_is_refused(tokens, message):
    with pytest.raises(ConstraintError, match=message):
        Symbols(tokens).compile(VOCABULARY)


def test_a_token_may_be_in_a_set_and_start_the_text_after_it():
    loop = Graph([(0, TokenSet(["</think>"], negated=True), 0)], [0])
    constraint = Symbols(sequence(loop, literal(b"abc")))
    assert mask_after(constraint, 7, THINK) == [*TEXT, THINK]
    assert END in mask_after(constraint, AB, AB, ord("c"))
    assert mask_after(constraint, budget=3) == [AB]
    assert mask_after(constraint, budget=4) == [*TEXT, THINK]
    assert constraint.matches("any text abc") and not constraint.matches("any text")
    for seed in range(5):
        tokens = random_walk(constraint.compile(VOCABULARY).matcher(6), random.Random(seed))
        assert len(tokens) < 6 and VOCABULARY.decode(tokens).endswith(b"abc")


@pytest.mark.parametrize(
    ("constraint", "before", "after"),
    [
        (Regex("<think>.*"), b"", b"x"),
        (Regex("a(<think>|</think>)+"), b"a", b""),
        (Regex(r"(?=.{8}$)<think>\w"), b"", b"x"),
        (Choice(["<think>", "<thin>", "no"]), b"", b""),
        (Gbnf('root ::= "a<" "think" ">b"'), b"a", b"b"),
        (Lark('start: /[a-z]+/ "<think>" start?'), b"x", b""),
        (JsonSchema({"const": "a<think>"}), b'"a', b'"'),
        (JsonSchema({"properties": {"<think>": {"const": 1}}}), b'{"', b'":1}'),
        (JsonSchema({"items": {"enum": ["<think>", 1]}, "uniqueItems": True}), b'["', b'"]'),
    ],
    ids=repr,
)
def test_a_literal_takes_the_token_that_it_spells(constraint, before, after):
    assert THINK in mask_after(constraint, *before)
    assert END in mask_after(constraint, *before, THINK, *after)
    assert END in mask_after(constraint, *before, *b"<think>", *after)


def test_special_tokens_stay_out_of_free_text():
    for constraint in (Regex("(?s).*"), Regex("<[a-z]+>"), Regex("(?!<think>).*"), Regex("<end>")):
        assert not {THINK, CLOSE} & set(mask_after(constraint))
    assert not {THINK, CLOSE} & set(mask_after(JsonSchema({"type": "string"}), ord('"')))
    assert END not in mask_after(Regex("<end>"))
    thought = Regex(".*</think>a")
    assert THINK not in mask_after(thought) and mask_after(thought, CLOSE) == [ord("a")]


def test_a_forced_name_is_forced_as_its_token():
    matcher = Regex("ab<think>ab</think>[xy]").compile(VOCABULARY).matcher()
    assert matcher.forced_tokens() == [AB, THINK, AB, CLOSE]
    assert Choice(["<think>", "</think>"]).compile(VOCABULARY).matcher().forced_tokens() == []


def test_a_lexeme_can_take_special_tokens_as_their_names():
    seven = Symbols(Lexeme(repeat(byte_range(32, 126), 0, 7), takes_specials=True))
    assert {THINK, CLOSE} & set(mask_after(seven)) == {THINK}
    assert mask_after(seven, THINK) == [END]


def test_free_text_takes_every_name_that_fits_and_those_that_leave_it():
    free = Lexeme(text_without(("</think>",)), takes_specials=True)
    thought = Symbols(sequence(free, Lexeme(literal(b"</think>")), Lexeme(literal(b"a"))))
    for before in ((), (ord("x"),), (THINK, ord("<"))):
        assert {THINK, CLOSE} <= set(mask_after(thought, *before))
    assert mask_after(thought, THINK, CLOSE) == [ord("a")]
    assert CLOSE not in mask_after(Symbols(free), ord("x"))
