"""Logprobs and explanations against transformers' forward pass, masked by hand."""

import pytest
import torch

from constrain import Regex
from constrain.engine import Settings
from tests.engine.reference import logprobs_after, random_prompts
from tests.engine.tiny import tiny_model
from tests.support import allowed_tokens

PATTERN = Regex("(yes|no|maybe)(, [a-e]{2}){2}")
(PROMPT,) = random_prompts([6])


def rows_for(engine, tokens):
    """For each token, the model's own logprobs and the masked ones."""
    matcher = PATTERN.compile(engine.vocabulary).matcher()
    rows = logprobs_after(tiny_model(), PROMPT + tokens)[len(PROMPT) - 1 : -1]
    for row, token in zip(rows, tokens, strict=True):
        masked, allowed = torch.full_like(row, -torch.inf), allowed_tokens(matcher)
        masked[allowed] = row[allowed]
        yield row, masked.log_softmax(-1)
        assert matcher.accept(token)


def check_listed(listed, row, count):
    best = row.topk(min(count, int(row.isfinite().sum())))
    assert [each.token_id for each in listed] == best.indices.tolist()
    assert [each.logprob for each in listed] == pytest.approx(best.values.tolist(), abs=1e-4)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "shape", [{"temperature": 0.5, "top_k": 3, "presence_penalty": 2}, {"beams": 3}], ids=str
)
def test_logprobs_are_of_the_masked_or_the_raw_distribution(raw, shape, tiny_engine):
    settings = Settings(logits_processor=PATTERN, logprobs=8, raw_logprobs=raw, seed=0, **shape)
    result = tiny_engine.generate(PROMPT, settings)
    assert [each.token_id for each in result.logprobs] == result.token_ids
    assert b"".join(each.bytes for each in result.logprobs) == f"{result.text}<|im_end|>".encode()
    for entry, rows in zip(result.logprobs, rows_for(tiny_engine, result.token_ids), strict=True):
        assert entry.logprob == pytest.approx(rows[not raw][entry.token_id].item(), abs=1e-4)
        check_listed(entry.top, rows[not raw], 8)
    assert result.logprob == pytest.approx(sum(each.logprob for each in result.logprobs))


def test_explanations_tell_what_the_mask_removed(tiny_engine):
    result = tiny_engine.generate(PROMPT, Settings(logits_processor=PATTERN, explain=True, seed=1))
    rows = rows_for(tiny_engine, result.token_ids)
    for step, (raw, masked) in zip(result.explanation, rows, strict=True):
        forbidden = raw.masked_fill(masked.isfinite(), -torch.inf)
        assert step.removed == pytest.approx(forbidden.exp().sum().item(), abs=1e-4)
        assert step.token.logprob == pytest.approx(raw[step.token.token_id].item(), abs=1e-4)
        check_listed(step.wanted, forbidden, 3)
    assert result.logprobs is None and "<html" in result.html()


def test_each_request_of_a_batch_gets_what_it_asked_for(tiny_engine):
    asked = [None, 0, 5, 2]
    settings = [Settings(max_tokens=2, ignore_eos=True, logprobs=count) for count in asked]
    results = tiny_engine.generate_batch([PROMPT] * 4, settings)
    assert [r.logprobs and len(r.logprobs[1].top) for r in results] == asked
    assert results[0].logprob is None and results[0].prompt_logprobs is None


@pytest.mark.parametrize("length", [1, 2, 50])
@pytest.mark.parametrize("max_tokens", [0, 2])
def test_prompt_logprobs(length, max_tokens, make_engine):
    engine, (prompt,) = make_engine(max_batch_tokens=20), random_prompts([length])
    engine.generate(prompt, Settings(max_tokens=1))  # The prefix cache holds no logits.
    settings = Settings(max_tokens=max_tokens, prompt_logprobs=2, ignore_eos=True)
    result = engine.generate(prompt, settings)
    first, *rest = result.prompt_logprobs
    assert first is None and [each.token_id for each in rest] == prompt[1:]
    for entry, row in zip(rest, logprobs_after(tiny_model(), prompt)[:-1], strict=True):
        assert entry.logprob == pytest.approx(row[entry.token_id].item(), abs=1e-4)
        check_listed(entry.top, row, 2)
    assert len(result.token_ids) == max_tokens and result.finish_reason == "length"
