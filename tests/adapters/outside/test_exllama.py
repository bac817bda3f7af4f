"""Both ExLlamas' own tokenizers, filters and mask code, on random logits.

Their CUDA extensions are mocked, so where those would sample, the test does.
"""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from constrain import ConstraintError, JsonSchema, Regex
from constrain.adapters import exllamav2 as adapter_2
from constrain.adapters import exllamav3 as adapter_3
from tests.adapters.outside.texts import END, FOLDER, VOCABULARY, WIDTH, decoded, finite, replayed

with mock.patch("torch.utils.cpp_extension.load", return_value=mock.MagicMock()):
    sys.modules["exllamav2_ext"] = mock.MagicMock()
    import exllamav2
    import exllamav3
    from exllamav2.generator import ExLlamaV2Sampler
    from exllamav2.generator.filters import ExLlamaV2Filter

CONSTRAINT = JsonSchema({"type": "array", "items": {"type": "integer"}, "minItems": 1})
BUDGET = 12


@pytest.fixture(scope="module")
def pool():
    with ThreadPoolExecutor(2) as own:
        yield own


@pytest.fixture(scope="module")
def tokenizer_2():
    return exllamav2.ExLlamaV2Tokenizer(exllamav2.ExLlamaV2Config(FOLDER))


@pytest.fixture(scope="module")
def tokenizer_3():
    return exllamav3.Tokenizer.from_config(exllamav3.Config.from_directory(FOLDER))


def sampled_from(filters, tokenizer):
    """The logits that V2's sampler hands to its extension."""
    extension = sys.modules["exllamav2_ext"]
    logits, ids = torch.rand(1, 1, WIDTH + 32), torch.tensor([[1]])
    ExLlamaV2Sampler.sample(logits, ExLlamaV2Sampler.Settings(), ids, 0, tokenizer, filters=filters)
    return extension.sample_basic.call_args.args[0][0, 0]


def test_v2_jobs_take_turns_fork_and_begin_again(tokenizer_2, pool):
    rng, finished = random.Random(0), 0
    first = adapter_2.make_filter(CONSTRAINT, None, tokenizer_2, max_tokens=BUDGET)
    assert isinstance(first, ExLlamaV2Filter)
    first.begin("")
    jobs = [(first, [])]
    for _ in range(150):
        own, text = rng.choice(jobs)
        if rng.random() < 0.1:
            jobs = [*jobs[-3:], (own.clone(), list(text))]
        if rng.random() < 0.5:
            own.background_prepare_logit_mask(pool)
        logits = sampled_from([own], tokenizer_2)
        assert finite(logits) == replayed(CONSTRAINT, text, BUDGET)
        text.append(int(logits.argmax()))
        own.feed(torch.tensor([[text[-1]]]))
        if text[-1] == END:
            assert CONSTRAINT.matches(decoded(text))
            finished += 1
            own.begin("")
            text.clear()
    assert finished > 5


def test_v2_lists_its_tokens_beside_a_filter_that_cannot_mask(tokenizer_2):
    class Only(ExLlamaV2Filter):
        def next(self):
            return {*VOCABULARY.encode("7x"), END}, set()

    filters = [adapter_2.make_filter(Regex("[0-9]"), None, tokenizer_2), Only(None, tokenizer_2)]
    settings, ids = ExLlamaV2Sampler.Settings(), torch.tensor([[1]])
    for wanted in (*VOCABULARY.encode("7"), END):
        token, *_, ended = ExLlamaV2Sampler.sample(
            torch.rand(1, 1, WIDTH), settings, ids, 0, tokenizer_2, filters=filters
        )
        assert (int(token), ended) == (wanted, wanted == END)
        filters[0].feed(token)


def test_v2_refuses_token_healing(tokenizer_2):
    with pytest.raises(ConstraintError, match="token_healing=False"):
        adapter_2.make_filter(CONSTRAINT, None, tokenizer_2).begin(" the")


def job_3(own, **options):
    job = exllamav3.Job(torch.tensor([[1, 9]]), max_new_tokens=99, filters=[own], **options)
    model = SimpleNamespace(output_device="cpu")
    job.generator = SimpleNamespace(padded_vocab_size=WIDTH + 32, model=model)
    job.pinned_logit_bitmask = torch.empty((1, WIDTH // 32 + 1), dtype=torch.int32)
    job.activate()
    return job


def allowed_3(job, pool):
    """The tokens of the mask that the job hands to its sampler."""
    job.filter_futures += [pool.submit(f.get_next_logit_mask) for f in job.filters if f.is_active]
    job.prepare_logit_mask()
    mask = job.device_logit_mask
    return None if mask is None else finite(job._expand_bitmask(mask)[0])


def test_v3_jobs_come_go_and_rewind(tokenizer_3, pool):
    rng, finished = random.Random(0), 0
    filters = [adapter_3.make_filter(CONSTRAINT, tokenizer_3, max_tokens=BUDGET) for _ in range(3)]
    jobs = [(job_3(own), []) for own in filters]
    for _ in range(200):
        index = rng.randrange(3)
        job, text = jobs[index]
        allowed = allowed_3(job, pool)
        assert allowed == replayed(CONSTRAINT, text, BUDGET)
        text.append(rng.choice(allowed))
        assert filters[index].feed(text[-1]) == (text[-1] == END)
        if rng.random() < 0.15:
            count = rng.randint(1, len(text))
            filters[index].rewind(count)
            del text[-count:]
        elif text[-1] == END:
            assert CONSTRAINT.matches(decoded(text))
            finished += 1
            jobs[index] = job_3(filters[index]), []
    assert finished > 5


def test_v3_refuses_token_healing(tokenizer_3):
    with pytest.raises(ConstraintError, match="token_healing=False"):
        job_3(adapter_3.make_filter(CONSTRAINT, tokenizer_3), token_healing=True)


def test_v3_waits_for_its_trigger_token(tokenizer_3, pool):
    own = adapter_3.make_filter(CONSTRAINT, tokenizer_3, trigger_token=7)
    job = job_3(own)
    own.feed(500)
    assert allowed_3(job, pool) is None
    own.feed(7)
    assert allowed_3(job, pool) == replayed(CONSTRAINT, [])
    own.rewind(1)
    assert allowed_3(job, pool) is None
