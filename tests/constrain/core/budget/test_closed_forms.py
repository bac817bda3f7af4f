"""Long counts and long lists are priced without being written out, and the price is kept."""

import json
import random
import re

import jsonschema
import pytest

from constrain import JsonSchema, Regex
from constrain.runtime.cursor import Cursor
from constrain.runtime.meter import Meter
from tests.constrain.core.budget.test_budget import least_budget
from tests.constrain.core.random_cases import next_token
from tests.support import allowed_tokens, random_walk, seeds, vocabulary_of

WORDS = b'","', b'",', b'"a', b"aaaa", b"aa", b"1,", b"12", b'"]', b'["', b'":', b"},{", b', "'
STRING = {"type": "string"}
ITEMS = [
    STRING,
    STRING | {"minLength": 3, "maxLength": 4},
    {"type": "integer"},
    {"type": "integer", "minimum": 1, "maximum": 40},
    {"enum": [f"v{i}" for i in range(30)]},
    {"type": "array", "items": {"type": "boolean"}},
    {"type": "array", "items": {"type": "integer"}, "uniqueItems": True, "minItems": 2},
    {"type": "object", "properties": {"a": STRING}, "required": ["a"]},
]


def random_list(rng):
    low = rng.choice((2, 3, 5, 12, 30))
    match rng.randrange(6):
        case 0:
            return {"type": "object", "additionalProperties": {"const": 1}, "minProperties": low}
        case 1:
            return {"type": "array", "items": rng.choice(ITEMS[:5]), "minItems": 300}
    schema = {"type": "array", "items": rng.choice(ITEMS), "uniqueItems": True, "minItems": low}
    return schema | ({"prefixItems": [STRING]} if rng.random() < 0.2 else {})


@seeds(14, 2000)
def test_every_walk_through_a_long_list_ends_in_time(seeds):
    vocabulary = vocabulary_of(*WORDS)
    for seed in seeds:
        rng = random.Random(seed)
        schema = {"type": "object", "properties": {"x": random_list(rng)}, "required": ["x"]}
        constraint = JsonSchema(schema, whitespace=rng.choice(("compact", "flexible")))
        compiled = constraint.compile(vocabulary)
        budget = least_budget(compiled) + rng.choice((0, 1, 5, 30))
        matcher, tokens = compiled.matcher(budget), []
        while not matcher.is_finished:
            tokens.append(next_token(allowed_tokens(matcher), vocabulary, rng))
            assert matcher.accept(tokens[-1])
        assert len(tokens) <= budget, (seed, vocabulary.decode(tokens))
        assert constraint.matches(vocabulary.decode(tokens).decode())


def test_a_token_that_ends_a_value_and_starts_another_is_priced_with_both():
    schema = {"type": "array", "items": STRING, "uniqueItems": True}
    matcher = JsonSchema(schema, whitespace="compact").compile(vocabulary_of(*WORDS)).matcher(5)
    assert matcher.accept(ord("[")) and matcher.accept(ord('"'))
    assert not matcher.accept(257)  # After `["","` a letter, `"]` and the end would not fit.


def test_a_set_of_a_thousand_strings_costs_a_few_tokens_each(llama3):
    schema = {"type": "array", "items": STRING, "uniqueItems": True, "minItems": 1000}
    assert least_budget(JsonSchema(schema).compile(llama3)) <= 4010
    assert len(set(json.loads(Cursor.start(JsonSchema(schema)).completion()))) == 1000


@pytest.mark.parametrize("count", [33, 34, 35, 36, 101, 100_000_003])
def test_a_long_count_costs_its_longest_tokens(count):
    compiled = Regex(f"a{{{count}}}b").compile(vocabulary_of(*WORDS))
    least = count // 4 + count % 4 // 2 + count % 2 + 2
    assert least_budget(compiled) == least
    if count < 1000:
        assert len(random_walk(compiled.matcher(least), random.Random(0))) < least


@seeds(14, 2000)
def test_nested_counts_end_in_time_and_agree_with_re(seeds):
    vocabulary = vocabulary_of(
        *(
            a + b + c
            for a in (b"a", b"b", b" ")
            for b in (b"", b"a", b" ", "é".encode())
            for c in (b"a", b"b ", b"aaa", b"\n", b" a")
        )
    )
    for seed in seeds:
        rng = random.Random(seed)
        pattern = rng.choice((".", "[a-z]", r"\w", "a"))
        for joint in (*rng.sample((" ", " ?", r"\n?", ""), rng.randint(1, 2)), ""):
            low = rng.randint(0, 2)
            pattern = f"(?:{pattern}{{{low},{low + rng.randint(0, 2)}}}{joint})"
        compiled = Regex(pattern).compile(vocabulary)
        budget = least_budget(compiled) + 2
        tokens = random_walk(compiled.matcher(budget), rng)
        assert len(tokens) < budget and re.fullmatch(pattern, vocabulary.decode(tokens).decode())
        for _ in range(30):
            text = "".join(rng.choices("aaaé \n", k=rng.randrange(10)))
            assert Regex(pattern).matches(text) == bool(re.fullmatch(pattern, text)), pattern


@pytest.mark.parametrize("joint", [r"\n?", r"\n", ""])
def test_long_nested_counts_are_priced_with_little_work(joint):
    pattern = f"(?:(?:[a-z]{{43,60}}{joint}){{31,50}} ?){{1,8}}"
    vocabulary = vocabulary_of(*WORDS, b"a" * 16, b"a\n")
    compiled, rng = Regex(pattern).compile(vocabulary), random.Random(0)
    budget = least_budget(compiled) + 5
    matcher = compiled.matcher(budget)
    with Meter(patience=0.003):  # in units of work, not of time
        tokens = random_walk(matcher, rng)
    assert len(tokens) < budget and compiled.constraint.matches(vocabulary.decode(tokens).decode())


@seeds(10, 500)
def test_a_wide_object_in_any_order_ends_in_time(seeds):
    vocabulary = vocabulary_of(*WORDS, b'"k', b'"k1', b'":0', b"0}")
    for seed in seeds:
        rng = random.Random(seed)
        keys = [f"k{index}" for index in range(80)]
        schema = {
            "type": "object",
            "properties": {key: {"type": "integer"} for key in keys},
            "required": rng.sample(keys, rng.randrange(4)),
            "minProperties": rng.randrange(4),
            "maxProperties": rng.randint(4, 6),
            "additionalProperties": False,
        }
        compiled = JsonSchema(schema, property_order="any", whitespace="compact").compile(
            vocabulary
        )
        budget = least_budget(compiled) + rng.choice((0, 1, 4, 12))
        tokens = random_walk(compiled.matcher(budget), rng)
        assert len(tokens) < budget
        jsonschema.validate(json.loads(vocabulary.decode(tokens)), schema)
