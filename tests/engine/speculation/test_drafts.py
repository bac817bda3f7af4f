"""What the sources guess, and how the trees back off."""

import itertools
import random

import pytest

from constrain import JsonSchema
from constrain.engine import Settings
from constrain.engine.speculation.costs import CostModel
from constrain.engine.speculation.guesses import Spacing, guesses
from constrain.engine.speculation.open_values import open_value
from constrain.runtime.cursor import Cursor
from tests.engine.reference import together
from tests.engine.tiny import bigram_model, logits_of, tiny_model, token

FIELDS = {"a": {"type": "string"}, "size": {"type": "integer"}, "ok": {"enum": ["yes", "no"]}}
SCHEMA = {
    "type": "object",
    "properties": FIELDS,
    "required": list(FIELDS),
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"", [b'{"a": "']),
        (b'{"a":"x', [b'","size":']),
        (b'{"a": "x', [b'", "size":']),
        (b'{"a": "x", "size":', [b" "]),
        (b'{\n    "a": "x",', [b'\n    "size":']),
        (b'{\n  "a": "x",\n ', [b' "size":']),
        (b'{"a": "x", "size": 12', [b', "ok": "no"', b', "ok": "yes']),
        (b'{\n\t"a": "x",\n\t"size": 1,\n\t"ok": "y', [b'es"\n}']),
    ],
)
def test_guesses_follow_the_spacing_so_far(text, expected):
    cursor = Cursor.start(JsonSchema(SCHEMA)).feed(text)
    spacing = Spacing.of(text, text, in_string=text.count(b'"') % 2 == 1)
    assert [guess.data for guess in guesses(cursor, spacing)] == expected


CURVES = {
    "packed float32": (1 / 16, lambda n: 30 + 2 * n),
    "far dearer than guessed": (1 / 16, lambda n: 10 + 3 * n),
    "in pairs": (1 / 5, lambda n: 9.6 if n == 1 else 12 + 2.6 * (n + n % 2)),
}


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("load", ["quiet", "bursts", "busy, then quiet"])
def test_costs_are_learned_whatever_the_machines_load(curve, load):
    """Small passes come mostly first, so a change of load looks like a difference between sizes."""
    (share, seconds), rng = CURVES[curve], random.Random(0)
    costs = CostModel(share)
    for number in range(120):
        size = rng.choice([1, 1, 2, 3, 4] if number < 40 else [1, 4, 5, 8, 12, 16])
        slowdown = {
            "quiet": 1,
            "bursts": rng.choice([1, 1, 1, 1, 1, 1, 4, 20]),
            "busy, then quiet": 8 if number < 40 else 1,
        }[load]
        costs.observe(size, seconds(size) * slowdown * rng.uniform(1, 1.1))
    for size in (4, 8, 16):
        learned = costs.cost(size) / costs.cost(1)
        assert learned == pytest.approx(seconds(size) / seconds(1), rel=0.2)


@pytest.fixture
def steady_costs(monkeypatch):
    """A token adds a sixteenth to a pass, and both models take the same time for one."""
    make = CostModel.__init__
    monkeypatch.setattr(CostModel, "__init__", lambda self, _: make(self, 1 / 16))
    monkeypatch.setattr(CostModel, "observe", lambda self, *_: setattr(self, "passes", 100))


def test_ngrams_copy_from_the_prompt(make_engine, steady_costs):
    letters = "ABCDEFGHIJKMNOPQRSTUVW"
    engine = make_engine(bigram_model(copier(letters)))
    result = engine.generate(letters + " ", Settings(max_tokens=22))
    assert result.text == letters and result.forward_passes <= 10


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b'{"a": "New Y', (b"New Y", True)),
        (b'{"a": "say \\"hi\\\\', (b'say \\"hi\\\\', True)),
        (b'{"a": "x\\\\", "b": -1.5', (b"-1.5", False)),
        (b'{"a": ', (b"", False)),
        (b'{"a": "x"', None),
        (b'{"a": 12,', None),
    ],
)
def test_the_open_value(text, expected):
    assert open_value(text) == expected


def copier(text):
    """A model that writes `text`, whose characters are all different, after any other token."""
    table = logits_of({text[0]: 1}).repeat(350, 1)
    for before, after in itertools.pairwise(text):
        table[token(before)] = logits_of({after: 1})
    return table


@pytest.mark.parametrize("sources", [["grammar"], True], ids=str)
def test_drafts_follow_a_quote_through_its_spaces(sources, make_engine, steady_costs):
    source = "ABCDEFG HIJKMNOPQRSTUVW"
    table = copier(f'"{source}')
    table[token("W"), token('"')] = 1
    quote = JsonSchema({"type": "string", "format": "quote"}, source=source)
    settings = Settings(logits_processor=quote, temperature=0, speculate=sources)
    result = make_engine(bigram_model(table)).generate(source + "\n", settings)
    assert result.value == source and result.forward_passes <= 4


def test_a_copied_value_is_drafted_through_its_end(make_engine, steady_costs):
    table = copier('"ABCDEFG')
    table[token("G"), token('"')] = 1
    string = JsonSchema({"type": "string"}, whitespace="compact")
    engine = make_engine(bigram_model(table))
    result = engine.generate("to ABCDEFG, as\n", Settings(logits_processor=string, temperature=0))
    assert result.value == "ABCDEFG" and result.forward_passes <= 2
    assert result.drafted_tokens <= result.accepted_tokens + 2


def test_drafts_that_fail_die_out(make_engine, steady_costs):
    engine = make_engine(bigram_model(logits_of(dict.fromkeys("ABCDEFGHIJKMNOPQRSTUVWXYZ", 0.04))))
    results = engine.generate_batch(
        ["x"] * 16, [Settings(max_tokens=100, seed=s) for s in range(16)]
    )
    assert sum(result.drafted_tokens for result in results) < 0.03 * 1600


def test_free_texts_are_drafted_alone_but_not_in_a_batch(make_engine, steady_costs):
    engine = make_engine(bigram_model(logits_of({"@": 0.8, "#": 0.2})))
    settings = [Settings(max_tokens=60, seed=seed) for seed in range(16)]
    assert engine.generate("x", settings[0]).accepted_tokens > 15
    futures = together(engine, [("x", each) for each in settings])
    assert sum(future.result().drafted_tokens for future in futures) == 0


def test_a_draft_model_that_does_not_pay_is_only_tried_now_and_then(make_engine, steady_costs):
    engine = make_engine(draft_model=tiny_model(seed=5))
    settings = Settings(max_tokens=150, seed=0, ignore_eos=True, speculate=["model"])
    assert 0 < engine.generate("x", settings).drafted_tokens < 30


def test_a_value_is_copied_from_where_its_case_matches(make_engine, steady_costs):
    table = copier('"ABCDEFG')
    table[token("G"), token('"')] = 1
    string = Settings(logits_processor=JsonSchema({"type": "string"}), temperature=0)
    result = make_engine(bigram_model(table)).generate("Ki, Mo, Nu, ABCDEFG, as\n", string)
    assert result.value == "ABCDEFG" and result.forward_passes <= 2
