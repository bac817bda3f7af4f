"""Under `max_tokens`, every walk finishes in time, and nothing is removed without need."""

import itertools
import json
import random
import re

import pytest

from constrain import Choice, ConstraintError, Gbnf, JsonSchema, Regex
from constrain.runtime.cursor import Cursor
from tests.constrain.core.random_cases import assert_same_masks, next_token, random_cases
from tests.support import accepted_tokens, allowed_tokens, random_walk, seeds, vocabulary_of
from tests.vocabularies import real_vocabulary


def least_budget(grammar):
    with pytest.raises(ConstraintError) as refusal:
        grammar.matcher(max_tokens=0)
    return int(re.search(r"max_tokens=(\d+) is enough", str(refusal.value))[1])


def longest_match_count(text, vocabulary):
    pieces, count = set(vocabulary.tokens), 0
    while text:
        text = text[max(n for n in range(1, min(len(text), 128) + 1) if text[:n] in pieces) :]
        count += 1
    return count


@seeds(150, 6000)
def test_every_walk_finishes_in_time_with_masks_that_only_lose_tokens(seeds):
    bound = 0
    for rng, constraint, vocabulary, _ in random_cases(seeds):
        grammar = constraint.compile(vocabulary)
        budget = least_budget(grammar) + rng.choice((0, 1, 2, 4, 8))
        matcher, free, tokens = grammar.matcher(budget), grammar.matcher(), []
        while not matcher.is_finished:
            allowed, unbounded = allowed_tokens(matcher), allowed_tokens(free)
            assert allowed, vocabulary.decode(tokens)
            assert set(allowed) <= set(unbounded)
            assert allowed == accepted_tokens(matcher)
            assert matcher.budget_binds == (allowed != unbounded)
            bound += allowed != unbounded
            tokens.append(next_token(allowed, vocabulary, rng))
            assert matcher.accept(tokens[-1])
            assert free.accept(tokens[-1])
        assert len(tokens) <= budget
        assert constraint.matches(vocabulary.decode(tokens).decode())
    assert bound > len(seeds) // 2


@seeds(100, 3000)
def test_no_token_is_removed_while_plenty_remain(seeds):
    for rng, constraint, vocabulary, _ in random_cases(seeds):
        grammar = constraint.compile(vocabulary)
        assert_same_masks(grammar.matcher(5000), grammar.matcher(), 10, rng)


@seeds(240, 6000)
def test_a_budget_that_fits_a_shortest_text_in_longest_tokens_is_taken(seeds):
    for rng, constraint, vocabulary, _ in random_cases(seeds):
        if not vocabulary.drops_leading_space:
            shortest = Cursor.start(constraint).completion()
            budget = longest_match_count(shortest, vocabulary) + 1
            matcher = constraint.compile(vocabulary).matcher(budget)
            assert len(random_walk(matcher, rng)) < budget


@pytest.mark.parametrize("name", ["llama3", "smollm2", "sentencepiece"])
def test_a_record_finishes_under_the_tightest_budgets(name):
    vocabulary, rng = real_vocabulary(name), random.Random(0)
    fields = {"name": {"type": "string"}, "age": {"type": "integer"}, "notes": {"type": "array"}}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    grammar = JsonSchema(schema).compile(vocabulary)
    least = least_budget(grammar)
    assert least <= longest_match_count(b'{"name":"","age":0,"notes":[]}', vocabulary) + 1
    for budget in (least, least + 1, least + 10):
        tokens = random_walk(grammar.matcher(budget), rng)
        assert len(tokens) < budget
        assert set(json.loads(vocabulary.decode(tokens))) >= set(fields)


def test_the_refusal_names_the_least_budget_that_is_enough():
    grammar = Regex("a{5}").compile(vocabulary_of(b"aa"))
    assert least_budget(grammar) == 4
    with pytest.raises(ConstraintError, match="max_tokens=3 is too few"):
        grammar.matcher(3)
    assert allowed_tokens(grammar.matcher(4)) == [ord("a"), 257]


def test_a_long_text_of_few_tokens_fits_where_a_shorter_one_does_not():
    grammar = Choice(["xyz", "hello"]).compile(vocabulary_of(b"hello"))
    assert least_budget(grammar) == 2
    assert allowed_tokens(grammar.matcher(2)) == [257]


@pytest.mark.parametrize("budget", [7, 8, 9])
def test_every_way_through_a_set_of_few_values_ends_in_time(budget):
    items = {"type": "integer", "minimum": -1, "maximum": 2}
    schema = {"type": "array", "items": items, "uniqueItems": True, "minItems": 3}
    grammar = JsonSchema(schema, whitespace="compact").compile(vocabulary_of(b"1,", b"1]"))
    matchers = [grammar.matcher(budget)]
    for _ in range(budget):
        ways = [
            (matcher.fork(), token) for matcher in matchers for token in allowed_tokens(matcher)
        ]
        assert all(matcher.accept(token) for matcher, token in ways)
        matchers = [matcher for matcher, _ in ways if not matcher.is_finished]
        assert all(map(allowed_tokens, matchers))
    assert matchers == []


def test_a_fork_can_drop_the_budget():
    matcher = Regex("a+").compile(vocabulary_of()).matcher(2)
    assert matcher.accept(ord("a"))
    assert allowed_tokens(matcher) == [256]
    assert allowed_tokens(matcher.fork(budget=False)) == [ord("a"), 256]


def test_a_member_of_a_set_is_not_priced_as_another_that_is_also_text():
    grammar = Gbnf('root ::= "a" | "b" | <[97-100]> "xxxxxxxx"').compile(vocabulary_of())
    assert allowed_tokens(grammar.matcher(3)) == [*b"ab"]


def test_a_long_way_round_an_excluded_text_is_priced():
    schema = {"type": "string", "pattern": "^(y|x([a-z]{100})*)$", "not": {"const": "x"}}
    words = (bytes(pair) for pair in itertools.product(b"xyab", b"abcdefghijklmnopqrstuvwxyz"))
    matcher = JsonSchema(schema).compile(vocabulary_of(*words)).matcher(20)
    assert matcher.accept(ord('"'))
    assert ord("y") in allowed_tokens(matcher) and ord("x") not in allowed_tokens(matcher)
