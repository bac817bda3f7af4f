"""Beam search against exhaustive search, and against transformers'."""

import functools
import math

import jsonschema
import pytest
import torch

from constrain import Choice, JsonSchema, Regex
from constrain.engine import Settings
from tests.engine.reference import greedy, logprobs_after, random_prompts
from tests.engine.tiny import END, bigram_model, logits_of, tiny_model
from tests.support import allowed_tokens

(PROMPT,) = random_prompts([18])


@functools.cache
def every_ending(constraint, vocabulary):
    """(text, tokens, logprob) of each tokenisation of each text."""
    model, found = tiny_model(), []

    def walk(matcher, tokens, logprob):
        allowed = allowed_tokens(matcher)
        row = logprobs_after(model, PROMPT + tokens)[-1, allowed].log_softmax(-1).tolist()
        for token, own in zip(allowed, row, strict=True):
            if token == END:
                found.append((vocabulary.decode(tokens).decode(), [*tokens, END], logprob + own))
            else:
                (fork := matcher.fork()).accept(token)
                walk(fork, [*tokens, token], logprob + own)

    walk(constraint.compile(vocabulary).matcher(), [], 0)
    return found


@pytest.mark.parametrize("length_penalty", [0, 1, -0.5])
def test_a_wide_beam_finds_what_exhaustive_search_finds(length_penalty, tiny_engine):
    constraint, best = Regex("(yes|no|the)[abc]{0,2}"), {}
    endings = every_ending(constraint, tiny_engine.vocabulary)
    for text, tokens, logprob in sorted(endings, key=lambda e: -e[2] / len(e[1]) ** length_penalty):
        best.setdefault(text, (tokens, pytest.approx(logprob, abs=1e-3)))
    assert len(endings) > len(best) == 39
    settings = Settings(
        logits_processor=constraint, beams=150, n=10, length_penalty=length_penalty, max_tokens=20
    )
    candidates = tiny_engine.generate(PROMPT, settings).candidates
    assert [(c.text, (c.token_ids, c.logprob)) for c in candidates] == list(best.items())[:10]
    assert tiny_engine.stats().kv_blocks_used == 0


@pytest.mark.parametrize("beams", [1, 4])
def test_free_beams_equal_transformers(beams, tiny_engine):
    options = {"num_beams": beams, "eos_token_id": None}
    settings = Settings(beams=beams, max_tokens=10, ignore_eos=True)
    assert tiny_engine.generate(PROMPT, settings).token_ids == greedy(
        tiny_model(), PROMPT, 10, **options
    )


def test_tokenisations_of_one_text_do_not_crowd_out_the_others(make_engine):
    favourites = {"yes": 0.4, "y": 0.3, "e": 0.1, "es": 0.1, "s": 0.1, "n": 1e-4, "m": 1e-6}
    engine = make_engine(bigram_model(logits_of(favourites)))
    options = ["yes", "yesyes", "no", "maybe"]
    for beams in (4, 9):
        settings = Settings(logits_processor=Choice(options), beams=beams, n=beams)
        assert sorted(c.text for c in engine.generate("x", settings).candidates) == sorted(options)


@pytest.mark.parametrize("seed", range(4))
def test_as_many_texts_as_beams(seed, tiny_engine):
    options = ["category", "cat", "Lovelace", "London", "assistant", "maybe"]
    settings = Settings(logits_processor=Choice(options), beams=6, n=6)
    candidates = tiny_engine.generate(random_prompts([5], seed)[0], settings).candidates
    assert sorted(each.text for each in candidates) == sorted(options)


def test_results_are_finished_valid_distinct_and_best_first(tiny_engine):
    properties = {"name": {"type": "string"}, "ok": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": ["name", "ok"]}
    settings = Settings(logits_processor=JsonSchema(schema), beams=5, n=5, max_tokens=24)
    candidates = tiny_engine.generate(PROMPT, settings).candidates
    assert len({each.text for each in candidates}) == 5
    for each in candidates:
        jsonschema.validate(each.value, schema)
        assert each.token_ids[-1] == END and each.finish_reason in ("stop", "budget")
    assert torch.tensor([each.logprob for each in candidates]).diff().max() <= 0
    deltas = list(tiny_engine.stream(PROMPT, settings))
    assert [(d.index, d.text) for d in deltas] == [(c.index, c.text) for c in candidates]


def test_the_mask_comes_before_the_score(make_engine):
    engine = make_engine(bigram_model(logits_of({"z": 0.96, "@": 0.03, "#": 0.01})))
    result = engine.generate("x", Settings(logits_processor=Choice(["@", "#"]), beams=2, n=2))
    assert [math.exp(each.logprob) for each in result.candidates] == pytest.approx([0.75, 0.25])


def test_a_text_that_was_cut_off_is_given_only_if_there_is_no_other(tiny_engine):
    settings = Settings(beams=4, n=4, max_tokens=3, budget=False)
    settings.logits_processor = Regex("#|@{9}")
    assert [each.text for each in tiny_engine.generate("x", settings).candidates] == ["#"]
    settings.logits_processor = Regex("@{9}")
    result = tiny_engine.generate("x", settings)
    assert (result.text, result.finish_reason, result.value) == ("@@@", "length", None)
