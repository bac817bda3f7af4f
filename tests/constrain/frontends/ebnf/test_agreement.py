"""Random grammars mean what Lark says, in either syntax, and their masks always finish."""

import lark
import pytest
from tests.support import random_walk, seeds

from constrain import ConstraintError, Gbnf, Lark
from tests.constrain.frontends.random_grammars import (
    assert_agrees,
    has_text,
    oracle,
    random_pair,
)
from tests.vocabularies import real_vocabulary


@seeds(120, 5000)
def test_gbnf_agrees_with_the_same_grammar_in_lark(seeds):
    compared = 0
    for seed in seeds:
        rng, in_lark, in_gbnf = random_pair(seed)
        if parses := oracle(in_lark):
            compared += len(assert_agrees(Gbnf, in_gbnf, parses, rng, "abcé")[1])
    assert compared > 3 * len(seeds)


@seeds(120, 5000)
def test_lark_agrees_with_lark_on_texts_and_trees(seeds):
    trees = 0
    for seed in seeds:
        rng, source, _ = random_pair(seed, lark_only=True)
        if not (parses := oracle(source)):
            continue
        constraint, matched = assert_agrees(Lark, source, parses, rng, "aabbc \n#")
        stock = lark.Lark(source, lexer="dynamic_complete")
        for text in [text for text in matched if len(text) < 6][-2:]:
            ours = constraint.parse(text)
            try:
                expected = stock.parse(text)
            except RuntimeError:  # Lark's fault with ignored text at the end.
                continue
            if len(stock.rules) < 500:  # Past that we cut rules up, and may resolve otherwise.
                assert ours == expected, f"{text!r} under\n{source}"
                trees += 1
    assert trees > len(seeds) // 2


@pytest.mark.parametrize("name", ["llama3", "smollm2", "sentencepiece"])
@seeds(20, 600)
def test_walks_under_random_budgets_finish_valid(name, seeds):
    vocabulary = real_vocabulary(name)
    finished = 0
    for seed in seeds:
        rng, in_lark, in_gbnf = random_pair(seed, lark_only=seed % 2)
        try:
            constraint = Lark(in_lark) if seed % 2 else Gbnf(in_gbnf)
        except ConstraintError:
            continue
        if not has_text(constraint) or not (parses := oracle(in_lark)):
            continue
        for budget in rng.sample(range(1, 7), 3):
            try:
                matcher = constraint.compile(vocabulary).matcher(max_tokens=budget)
            except ConstraintError as error:
                assert "max_tokens" in str(error), in_lark
                continue
            tokens = random_walk(matcher, rng)
            text = vocabulary.decode(tokens).decode()
            assert len(tokens) < budget
            assert parses(text) if len(text) < 20 else constraint.matches(text), (text, in_lark)
            finished += 1
    assert finished > len(seeds)
