"""The engine's tokens a second beside transformers' and llama.cpp's, all in float32.

    python -m tests.benchmarks.throughput [batches] [mixed] [overhead] --llama-cpp BIN --gguf FILE

The contenders take turns. Speculation is off, as it would profit from these repetitive texts.
"""

import argparse
import functools
import itertools
import json
import math
import random
import statistics
import subprocess
import threading
import time
from pathlib import Path

import torch
import transformers

from constrain.engine import Engine, Settings
from tests.benchmarks.extraction import records

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS, NEW_TOKENS = 64, 16
PLAIN = {"temperature": 0, "speculate": False}
RNG = random.Random(0)


def random_prompt(length):
    return [RNG.randrange(100, 40000) for _ in range(length)]


def ours(engine, prompts):
    """Tokens a second until every prompt has its first token, and from then on."""
    times = [[] for _ in prompts]
    settings = Settings(max_tokens=NEW_TOKENS + 1, ignore_eos=True, **PLAIN)
    started = time.perf_counter()
    futures = [
        engine.submit(prompt, settings, on_delta=lambda _, own=own: own.append(time.perf_counter()))
        for prompt, own in zip(prompts, times, strict=True)
    ]
    for future in futures:
        future.result()
    read, end = max(own[0] for own in times), max(own[-1] for own in times)
    later = sum(moment > read for own in times for moment in own)
    return len(prompts) * PROMPT_TOKENS / (read - started), later / (end - read)


def padded_generate(model, prompts, new_tokens):
    """The moment of the start, and that of each step."""
    longest = max(map(len, prompts))
    ids = torch.tensor([[0] * (longest - len(prompt)) + prompt for prompt in prompts])
    times = [time.perf_counter()]

    def clock(_, logits):
        times.append(time.perf_counter())
        return logits

    options = {"max_new_tokens": new_tokens, "do_sample": False, "eos_token_id": None}
    model.generate(ids, attention_mask=(ids > 0).long(), logits_processor=[clock], **options)
    return times


def theirs(model, prompts):
    started, read, *_, end = padded_generate(model, prompts, NEW_TOKENS + 1)
    return len(prompts) * PROMPT_TOKENS / (read - started), len(prompts) * NEW_TOKENS / (end - read)


def llama_cpp(folder, gguf, prompts):
    """Its own benchmark, which makes up prompts of this shape and does no sampling."""
    threads, batch = torch.get_num_threads(), len(prompts)
    command = [
        folder / "llama-batched-bench",
        "-m",
        gguf,
        "-c",
        4096,
        "-t",
        threads,
        "-tb",
        threads,
    ]
    command += [
        "-npp",
        PROMPT_TOKENS,
        "-ntg",
        NEW_TOKENS,
        "-npl",
        batch,
        "-ctk",
        "f32",
        "-ctv",
        "f32",
    ]
    command += ["--output-format", "jsonl"]
    if batch > 1 and prompts[0] == prompts[1]:
        command += ["-pps", "--kv-unified"]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    lines = (done.stdout + done.stderr).splitlines()
    (row,) = [json.loads(line) for line in lines if line.startswith("{") and "t_pp" in line]
    return batch * PROMPT_TOKENS / row["t_pp"], batch * NEW_TOKENS / row["t_tg"]


def batches(contenders, rounds):
    print(
        f"\nTokens a second, for prompts of {PROMPT_TOKENS} and {NEW_TOKENS} more; best of {rounds}\n"
    )
    columns = [f"{phase}: {name}" for phase in ("Prompt", "Generation") for name in contenders]
    print("| Batch | Prompt is |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 2) + "|")
    for shared, batch in [(False, 1), *itertools.product((False, True), (4, 16, 32))]:
        speeds = {name: [] for name in contenders}
        for _ in range(rounds):
            prompts = [random_prompt(PROMPT_TOKENS) for _ in range(batch)]
            for name, run in contenders.items():
                speeds[name].append(run(prompts[:1] * batch if shared else prompts))
        cells = [
            f"{max(s[phase] for s in each):.0f}" for phase in (0, 1) for each in speeds.values()
        ]
        print(
            f"| {batch} | {'shared' if shared else 'its own'} |", " | ".join(cells), "|", flush=True
        )


def mixed(engine, model, rounds):
    print("\n16 requests: prompts of 16 to 256 tokens and texts of 8 to 128, log-uniform\n")
    for _ in range(rounds):
        prompts = [random_prompt(round(16 * 16 ** RNG.random())) for _ in range(16)]
        lengths = [round(8 * 16 ** RNG.random()) for _ in range(16)]
        settings = [Settings(max_tokens=length, ignore_eos=True, **PLAIN) for length in lengths]
        started = time.perf_counter()
        engine.generate_batch(prompts, settings, progress=False)
        own = time.perf_counter() - started
        started, *_, end = padded_generate(model, prompts, max(lengths))
        tokens = sum(lengths)
        print(
            f"constrain {tokens / own:.1f} tokens/s; transformers, as one padded batch, "
            f"{tokens / (end - started):.1f}; ratio {(end - started) / own:.2f}",
            flush=True,
        )


def step_times(engine, prompts, settings, steps):
    """Of the steps in which all requests write. They are cancelled before a budget could bind."""
    times, enough = [], threading.Event()

    def clock(_):
        times.append(time.perf_counter())
        if len(times) > steps:
            enough.set()

    *others, (last, its_settings) = zip(prompts, settings, strict=True)
    futures = [engine.submit(*request) for request in others]
    while engine.stats().waiting:  # Constraints are compiled in any order.
        time.sleep(0.005)
    futures.append(engine.submit(last, its_settings, on_delta=clock))
    enough.wait()
    if not all([future.cancel() for future in futures]):  # noqa: C419
        raise RuntimeError("a request ended early, and so the batch was smaller")
    return [after - before for before, after in itertools.pairwise(times[: steps + 1])]


def overhead(engine, rounds):
    print(
        "\nThe time of a step over that of a plain one: median of paired runs, and its 95% interval\n"
    )
    print("| Batch | Requests | Ratio | Interval |\n|---|---|---|---|")
    for batch, steps, pairs in ((1, 12, 20 * rounds), (16, 8, 8 * rounds)):
        prompts, constraints, _ = zip(*records(batch, seed=0), strict=True)
        plain = [Settings(ignore_eos=True, **PLAIN)] * batch
        asking = Settings(ignore_eos=True, logprobs=5, **PLAIN)
        variants = {
            "plain": plain,
            "plain again": plain,
            "JSON constraint": [Settings(logits_processor=c, **PLAIN) for c in constraints],
            "one asks for logprobs": [asking, *plain[1:]],
        }
        times = {name: [] for name in variants}
        for _ in range(pairs):
            for name in RNG.sample(list(variants), len(variants)):
                times[name].append(
                    statistics.median(step_times(engine, prompts, variants[name], steps))
                )
        for name in list(variants)[1:]:
            ratios = sorted(a / b for a, b in zip(times[name], times["plain"], strict=True))
            out = max(0, math.floor(pairs / 2 - 0.98 * math.sqrt(pairs)))  # From the sign test.
            interval = f"{ratios[out]:.3f} to {ratios[-1 - out]:.3f}"
            print(
                f"| {batch} | {name} | {statistics.median(ratios):.3f} | {interval} |", flush=True
            )


def main():
    parts = ["batches", "mixed", "overhead"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=[*parts, []])
    parser.add_argument("--llama-cpp", type=Path, help="the folder of llama-batched-bench")
    parser.add_argument("--gguf", type=Path, help="the same model, converted with --outtype f32")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    parts = args.parts or parts
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    print(
        f"torch {torch.__version__}, transformers {transformers.__version__}, {torch.get_num_threads()} threads"
    )

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    with Engine(model) as engine:
        contenders = {
            "constrain": functools.partial(ours, engine),
            "transformers": functools.partial(theirs, model),
        }
        for run in contenders.values():
            run([random_prompt(PROMPT_TOKENS)])
        if args.llama_cpp and args.gguf:
            contenders["llama.cpp"] = functools.partial(llama_cpp, args.llama_cpp, args.gguf)
        if "batches" in parts:
            batches(contenders, args.rounds)
        if "mixed" in parts:
            mixed(engine, model, args.rounds)
        if "overhead" in parts:
            overhead(engine, args.rounds)


if __name__ == "__main__":
    main()
