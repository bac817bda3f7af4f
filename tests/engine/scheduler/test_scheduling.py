"""However requests are batched, chunked, shared or preempted, each gets the same text."""

import concurrent.futures
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from constrain import Regex
from constrain.engine import Settings
from tests.engine.conftest import ON_GGUF
from tests.engine.reference import Gate, random_prompts, together
from tests.engine.tiny import tiny_model

BLOCK_BYTES = 16 * 2 * 2 * 2 * 8 * 4  # tokens, layers, key and value, heads, size, float32


def varied(seed):
    rng = random.Random(seed)
    settings = Settings(max_tokens=rng.randint(1, 40), seed=seed, logprobs=rng.choice([None, 2]))
    if seed % 5 == 0:
        settings.beams, settings.n = 3, 2
    else:
        settings.n, settings.temperature = rng.choice([1, 1, 3]), rng.choice([0, 0.7, 1])
        settings.top_p, settings.top_k = rng.choice([1, 0.8]), rng.choice([None, 20])
        settings.frequency_penalty = rng.choice([0, -0.5])
    settings.prompt_logprobs = rng.choice([None, None, 1])
    return settings


def workload():
    (shared,) = random_prompts([35], seed=9)
    prompts = random_prompts([1, 2, 15, 16, 17, 31, 32, 33, 5, 9, 40, 3])
    return [((shared if i % 2 else []) + prompt, varied(i)) for i, prompt in enumerate(prompts)]


def texts(result):
    return [candidate.token_ids for candidate in result.candidates]


@pytest.fixture(scope="module")
def alone(tiny_engine):
    return [tiny_engine.generate(*request) for request in workload()]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_batch_tokens": 7},
        {"max_sequences": 2},
        {"kv_cache_bytes": 8 * BLOCK_BYTES},
        {"kv_cache_bytes": 13 * BLOCK_BYTES, "max_batch_tokens": 19},
    ],
    ids=str,
)
def test_a_seeded_request_is_the_same_in_any_batch(options, alone, make_engine):
    engine = make_engine(**options)
    for future, expected in zip(together(engine, workload()), alone, strict=True):
        result = future.result()
        assert texts(result) == texts(expected)
        assert result.logprob == pytest.approx(expected.logprob, abs=1e-3)
        assert [each and each.logprob for each in result.prompt_logprobs or ()] == pytest.approx(
            [each and each.logprob for each in expected.prompt_logprobs or ()], abs=1e-4
        )
    stats = engine.stats()
    assert (stats.preemptions > 0) == ("kv_cache_bytes" in options)
    assert stats.kv_blocks_used == stats.running == stats.waiting == 0


def test_many_threads_share_one_engine(alone, tiny_engine):
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda request: tiny_engine.generate(*request), workload())
        assert list(map(texts, results)) == list(map(texts, alone))


def test_a_request_joins_and_leaves_while_another_runs(tiny_engine):
    gate = Gate(at=3)
    long = tiny_engine.submit([7], Settings(max_tokens=60, ignore_eos=True, logits_processor=gate))
    assert gate.reached.wait(60)
    short = tiny_engine.submit([8], Settings(max_tokens=2))
    was_running = []
    short.add_done_callback(lambda _: was_running.append(not long.done()))
    gate.opened.set()
    assert len(long.result().token_ids) == 60 and was_running == [True]


def test_prefixes_are_shared_in_one_pass_and_later(make_engine):
    engine, settings = make_engine(), Settings(max_tokens=1)
    shared, *own = random_prompts([50, 4, 4, 4])
    futures = together(engine, [(shared + own[0], settings), (shared + own[1], settings)])
    assert [future.result().cached_tokens for future in futures] == [0, 48]
    assert engine.stats().forward_passes == 2  # The gate's, and one for both.
    assert engine.generate(shared + own[2], settings).cached_tokens == 48
    assert engine.generate([9, *shared], settings).cached_tokens == 0


def test_a_long_prompt_is_read_in_chunks(make_engine):
    (prompt,) = random_prompts([100])
    engine = make_engine(max_batch_tokens=32)
    assert engine.generate(prompt, Settings(max_tokens=1)).forward_passes == 4


def test_samples_share_their_prompts_blocks(make_engine):
    engine, (prompt,) = make_engine(kv_cache_bytes=14 * BLOCK_BYTES), random_prompts([83])
    result = engine.generate(prompt, Settings(n=8, max_tokens=4, seed=0, speculate=False))
    assert len({tuple(each) for each in texts(result)}) == 8
    assert engine.stats().preemptions == 0


def test_the_cache_limits_the_context(make_engine):
    engine = make_engine(kv_cache_bytes=2 * BLOCK_BYTES)
    assert engine.context_length == 32
    result = engine.generate([5] * 20, Settings(ignore_eos=True, n=2))
    assert [len(each) for each in texts(result)] == [12, 12] and result.finish_reason == "length"


def test_blocks_that_decoding_filled_serve_a_later_prompt(make_engine):
    engine, (prompt,) = make_engine(), random_prompts([10])
    settings = Settings(max_tokens=40, temperature=0, ignore_eos=True, logprobs=0, speculate=False)
    first = engine.generate(prompt, settings)
    again = engine.generate(prompt + first.token_ids[:25], settings)
    assert again.cached_tokens == 32
    expected = [each.logprob for each in first.logprobs[25:]]
    assert [each.logprob for each in again.logprobs[:15]] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", [{"n": 128}, {"beams": 64}], ids=str)
@pytest.mark.parametrize("small", [{}, {"n": 3}], ids=str)
def test_a_wide_request_does_not_starve_a_small_one(shape, small, make_engine):
    engine = make_engine()
    wide = Settings(max_tokens=200, ignore_eos=True, speculate=False, **shape)
    first, second = together(engine, [([5], wide), ([6, 7], Settings(max_tokens=4, **small))])
    passes = []
    second.add_done_callback(lambda _: passes.append(engine.stats().forward_passes))
    second.add_done_callback(lambda _: first.cancel())
    concurrent.futures.wait([first, second])
    most = 7 if ON_GGUF else 5  # Where each row costs more, three samples are not few.
    assert second.result().forward_passes <= most and first.cancelled() and passes[0] < 100


def test_a_wide_request_slows_down_for_a_small_one_but_not_for_long(make_engine, monkeypatch):
    engine, sizes = make_engine(), []
    schedule = engine._loop._scheduler.schedule
    monkeypatch.setattr(
        engine._loop._scheduler, "schedule", lambda: sizes.append(len(found := schedule())) or found
    )
    plain = {"max_tokens": 45, "ignore_eos": True, "speculate": False}
    futures = together(engine, [([5], Settings(n=40, **plain)), ([6], Settings(**plain))])
    concurrent.futures.wait(futures)
    sizes = [size for size in sizes if size > 1]
    assert max(sizes[:35]) <= 5 and sizes[35] == 41


def test_a_small_request_takes_blocks_from_a_wide_one(make_engine):
    engine, gate = make_engine(kv_cache_bytes=12 * BLOCK_BYTES), Gate(at=30)
    wide = engine.submit([5], Settings(n=12, max_tokens=15, ignore_eos=True, logits_processor=gate))
    assert gate.reached.wait(60) and engine.stats().kv_blocks_used == 12
    small, was_running = engine.submit([6], Settings(max_tokens=2)), []
    small.add_done_callback(lambda _: was_running.append(engine.stats().generated_tokens))
    gate.opened.set()
    assert all(len(each) == 15 for each in texts(wide.result()))
    assert was_running[0] <= 12 * 5


def test_a_long_prompt_does_not_starve_a_short_one(make_engine):
    engine, settings = make_engine(max_batch_tokens=32), Settings(max_tokens=2, speculate=False)
    long, short = together(engine, [(each, settings) for each in random_prompts([600, 10])])
    seen = []
    long.add_done_callback(lambda _: seen.append(short.done()))
    assert long.result().forward_passes <= 21 and short.result().forward_passes == 2
    assert short.done() and seen != [False]


def test_drafts_count_among_a_passs_tokens(make_engine, monkeypatch):
    engine, sizes = make_engine(max_batch_tokens=6, draft_model=tiny_model()), []
    runner = type(engine._loop._runner)
    forward = runner.forward

    def counted(self, segments):
        sizes.append(sum(segment.queries for segment in segments))
        return forward(self, segments)

    monkeypatch.setattr(runner, "forward", counted)
    settings = Settings(logits_processor=Regex("(the cat sat on the mat ){4}"), max_tokens=99)
    results = engine.generate_batch(random_prompts([9, 20]), settings)
    assert max(sizes) == 6 and all(result.accepted_tokens for result in results)
