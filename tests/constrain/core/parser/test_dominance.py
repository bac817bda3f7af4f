"""Parses that another one dominates are dropped, which changes no language and bounds a step."""

import random

import lark
import pytest

from constrain import Lark
from constrain.runtime.meter import Meter
from tests.constrain.core.budget.test_budget import least_budget
from tests.constrain.core.random_cases import next_token
from tests.support import accepted_tokens, allowed_tokens, seeds, vocabulary_of

CALLS = r"""
start: exp
exp: NAME | exp table | "(" exp ")" | exp "or" exp
table: (field " ")*
field: exp | "[" exp "]"
NAME: /[a-z]+/
"""
DANGLING_ELSE = 'start: "i" start ("e" start)? | "x"'


def ambiguous_grammar(rng):
    def part():
        return rng.choice(('"a"', '"a"', '"b"', "/a+/", "x", "y", "start")) + rng.choice(
            ("", "", "", "?")
        )

    def body():
        ways = (" ".join(part() for _ in range(rng.randint(2, 4))) for _ in range(2))
        return " | ".join([rng.choice(('"a"', '"b"', '"c"')), *ways])

    return "\n".join(f"{name}: {body()}" for name in ("start", "x", "y"))


def parses(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    return True


@seeds(25, 1500)
def test_ambiguous_grammars_agree_with_lark_and_end_in_time(seeds):
    vocabulary = vocabulary_of(b"aa", b"ab", b"aab", b"ba", b"aaaa", b"ac", b"cab", b"bb")
    verdicts = set()
    for seed in seeds:
        rng = random.Random(seed)
        source = ambiguous_grammar(rng)
        constraint = Lark(source)
        parser = lark.Lark(source, lexer="dynamic_complete", ambiguity="forest")
        grammar = constraint.compile(vocabulary)
        budget = least_budget(grammar) + 6
        matcher, tokens = grammar.matcher(budget), []
        while not matcher.is_finished:
            allowed = allowed_tokens(matcher)
            assert allowed == accepted_tokens(matcher), source
            tokens.append(next_token(allowed, vocabulary, rng))
            assert matcher.accept(tokens[-1])
        assert len(tokens) <= budget and parses(parser, vocabulary.decode(tokens).decode())
        for _ in range(8):
            text = "".join(rng.choices("aaaabbc", k=rng.randint(3, 10)))
            verdicts.add(verdict := parses(parser, text))
            assert constraint.matches(text) == verdict, (source, text)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("source", "text"), [(CALLS, "story (word" * 60), (DANGLING_ELSE, "iixe" * 1500)]
)
def test_a_step_does_not_grow_with_ambiguous_nesting(source, text):
    matcher = Lark(source).compile(vocabulary_of()).matcher()
    with Meter(patience=0.0001):  # in units of work, not of time
        assert all(matcher.accept(byte) for byte in text.replace(" (", "or(").encode())


def test_every_else_of_a_long_chain_finds_its_if():
    constraint = Lark(DANGLING_ELSE)
    assert constraint.matches("i" * 300 + "x" + "ex" * 300)
    assert not constraint.matches("i" * 300 + "x" + "ex" * 301)
