"""How masks scale: over threads, from a cold start, over many schemas, and along a long text.

python tests/benchmarks/scaling.py [threads] [start] [memory] [length]
"""

import itertools
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from contenders import EOS, WORDS, encoding, token_bytes
from paired import markdown
from replay import DATA, read_cases

import constrain

BATCH = 256
FIRST_MASK = """
import pickle, sys, numpy, constrain
vocabulary = constrain.Vocabulary(pickle.load(sys.stdin.buffer), eos_token_ids=[128_009])
matcher = constrain.JsonSchema({"type": "object"}).compile(vocabulary).matcher()
matcher.fill_mask(numpy.zeros((1, 4008), numpy.int32), 0)
"""


def new_vocabulary():
    return constrain.Vocabulary(token_bytes(), eos_token_ids=[EOS])


def schemas_with_texts(every=1):
    for case in read_cases(DATA / "maskbench.jsonl.xz")[::every]:
        try:
            constraint = constrain.JsonSchema(case["source"])
            if case["accept"] and constraint.matches(case["accept"][0]):
                yield case["source"], constraint, encoding().encode_ordinary(case["accept"][0])
        except constrain.ConstraintError:
            continue


def batch_times(rows, threads):
    """Microseconds for a batch's masks, on first sight and again, in a mean over 40 steps."""
    vocabulary = new_vocabulary()
    grammars = [constraint.compile(vocabulary) for _, constraint, _ in rows]
    means = []
    with constrain.MaskBuffer(vocabulary, threads=threads) as buffer:
        for _ in ("first", "again"):
            matchers, spent = [grammar.matcher() for grammar in grammars], 0
            for step in range(40):
                began = time.perf_counter()
                buffer.start(matchers)
                buffer.wait()
                spent += time.perf_counter() - began
                for matcher, (_, _, tokens) in zip(matchers, rows, strict=True):
                    assert matcher.accept(tokens[step])
            means.append(spent / 40 * 1e6)
    return means


def wait_after_holding_the_gil(rows):
    """Microseconds. Were the GIL needed, the whole batch of new masks would be left to do."""
    vocabulary = new_vocabulary()
    matchers = [constraint.compile(vocabulary).matcher() for _, constraint, _ in rows]
    interval = sys.getswitchinterval()
    with constrain.MaskBuffer(vocabulary, threads=1) as buffer:
        buffer.start([None])
        buffer.wait()
        sys.setswitchinterval(60)
        buffer.start(matchers)
        held_until = time.perf_counter() + 1
        while time.perf_counter() < held_until:
            pass
        buffer.wait()
        late = time.perf_counter() - held_until
    sys.setswitchinterval(interval)
    return late * 1e6


def threads():
    long_enough = (row for row in schemas_with_texts(13) if len(row[2]) >= 40)
    rows = list(itertools.islice(long_enough, BATCH))
    assert len(rows) == BATCH
    runs = np.array([[batch_times(rows, count) for count in (1, 2)] for _ in range(21)])
    (one, two), gain = np.median(runs, axis=0), np.median(runs[:, 0] / runs[:, 1], axis=0)
    table = [
        [name, f"{one[i]:,.0f}", f"{two[i]:,.0f}", f"{gain[i]:.2f}×"]
        for i, name in enumerate(["first sight", "again"])
    ]
    late = wait_after_holding_the_gil(rows)
    return (
        markdown([f"{BATCH} masks, {BATCH} schemas", "1 thread, µs", "2 threads", "gain"], table)
        + f"\n\nWith the GIL held from `start` on for a second, `wait` then took {late:.0f} µs."
    )


def start():
    tokens = pickle.dumps(token_bytes())
    with tempfile.TemporaryDirectory() as cache:
        seconds = []
        for _ in range(6):
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, "-c", FIRST_MASK],
                input=tokens,
                env=os.environ | {"NUMBA_CACHE_DIR": cache},
                check=True,
                capture_output=True,
            )
            seconds.append(time.perf_counter() - began)
    table = [
        ["the very first run, which compiles the core", f"{seconds[0]:.1f}"],
        ["any later process", f"{statistics.median(seconds[1:]):.2f}"],
    ]
    return markdown(["From launch to the first mask", "seconds"], table)


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


def memory():
    rows = [(json.dumps(source), tokens) for source, _, tokens in schemas_with_texts()]
    vocabulary, mask = new_vocabulary(), np.zeros((1, WORDS), np.int32)
    before, peaks, peak = resident_megabytes(), {}, 0
    for done, (source, tokens) in zip(range(1, 20_001), itertools.cycle(rows)):
        schema = {"$comment": str(done), **json.loads(source)} if source[0] == "{" else source
        matcher = constrain.JsonSchema(schema).compile(vocabulary).matcher()
        for token in tokens:
            matcher.fill_mask(mask, 0)
            assert matcher.accept(token)
        peak = max(peak, resident_megabytes() - before)
        if done in (100, 1000, 2500, 5000, 10_000, 15_000, 20_000):
            peaks[f"{done:,}"] = peak
    return markdown(["Schemas", *peaks], [["peak growth, MiB", *peaks.values()]])


def long_texts():
    records = [{"id": i, "name": f"item {i * 7919}", "tags": ["a", "b"]} for i in range(6000)]
    fields = {"id": {"type": "integer"}, "name": {"type": "string"}, "tags": {"type": "array"}}
    words = "the quick brown fox jumps over a lazy dog " * 12_000
    sums = "+".join(f"({i}*x)" for i in range(30_000))
    return {
        "records in an array": (
            constrain.JsonSchema({"type": "array", "items": {"properties": fields}}),
            json.dumps(records),
        ),
        "one string under `maxLength`": (
            constrain.JsonSchema({"type": "string", "maxLength": 10**6}),
            json.dumps(words),
        ),
        "distinct keys": (
            constrain.JsonSchema({"type": "object"}),
            json.dumps({f"key {i}": i for i in range(14_000)}),
        ),
        "a right-recursive grammar": (
            constrain.Lark('start: term ("+" start)?\nterm: "(" start "*x)" | /[0-9]+/'),
            sums,
        ),
    }


def length():
    vocabulary, mask, table = new_vocabulary(), np.zeros((1, WORDS), np.int32), []
    for name, (constraint, text) in long_texts().items():
        matcher, times = constraint.compile(vocabulary).matcher(), []
        for token in encoding().encode_ordinary(text)[:101_000]:
            began = time.perf_counter_ns()
            matcher.fill_mask(mask, 0)
            assert matcher.accept(token)
            times.append((time.perf_counter_ns() - began) / 1e3)
        assert len(times) == 101_000
        windows = (times[100:1100], times[100_000:])
        table.append([name, *(f"{np.median(w):.1f} / {np.mean(w):.1f}" for w in windows)])
    return markdown(["Step, median / mean µs", "from token 100", "from token 100,000"], table)


SECTIONS = {section.__name__: section for section in (threads, start, memory, length)}

if __name__ == "__main__":
    for name in sys.argv[1:] or SECTIONS:
        print(SECTIONS[name](), end="\n\n", flush=True)
