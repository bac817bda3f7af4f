"""What speculation gains on records, and what it loses where there is little to guess.

    python -m tests.benchmarks.speculation [records] [prose] [batch] [draft-model]

The contenders take turns on each prompt, and each has its own engine, so that none finds another's
prompt in the prefix cache. No prompt is seen twice, nothing is warmed up on a schema, and the times
include the prompt. The unconstrained contender writes as many tokens as the constrained one did.
"""

import argparse
import dataclasses
import statistics
import time
from collections import defaultdict

import torch
import transformers

from constrain import Regex
from constrain.engine import Engine, Settings
from tests.benchmarks.extraction import records

SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
BASE = "unconstrained, unspeculated"
TOPICS = (
    "a lighthouse,bread,the desert,an old train,bees,a chess match,winter,a lost key,volcanoes,"
    "a night market,rivers,a violin,maps,a thunderstorm,owls,a harbour"
).split(",")
FORMS = "Write a story about {}.", "Tell me something about {}.", "Describe {} to a child."


class Race:
    def __init__(self, title, model, **contenders):
        self.title = title
        self.engines = {name: Engine(model, **options) for name, options in contenders.items()}
        self.runs = defaultdict(list)  # Seconds and results, by contender.
        for engine in self.engines.values():  # Loads the mask core and oneDNN's kernels.
            engine.generate("1, 2, 3,", Settings(logits_processor=Regex("[0-9, ]{24}"), seed=0))

    def run(self, name, prompts, settings):
        started = time.perf_counter()
        results = self.engines[name].generate_batch(prompts, settings, progress=False)
        self.runs[name].append((time.perf_counter() - started, results))
        return results

    def results(self, name):
        return [result for _, results in self.runs[name] for result in results]

    def report(self, base, truths=()):
        def speeds(runs):
            return [sum(len(r.token_ids) for r in results) / seconds for seconds, results in runs]

        def total(runs):
            return speeds([(sum(t for t, _ in runs), [r for _, each in runs for r in each])])[0]

        print(f"\n{self.title}\n")
        print(
            "| | Tokens/s | Ratio | Median ratio | Tokens a pass | Drafts accepted | Fields right |"
        )
        print("|---|---|---|---|---|---|---|")
        for name in self.engines:
            runs, results = self.runs[name], self.results(name)
            ratios = [a / b for a, b in zip(speeds(runs), speeds(self.runs[base]), strict=True)]
            tokens, passes, drafted, accepted = (
                sum(column)
                for column in zip(
                    *(
                        (len(r.token_ids), r.forward_passes, r.drafted_tokens, r.accepted_tokens)
                        for r in results
                    ),
                    strict=True,
                )
            )
            print(
                f"| {name} | {total(runs):.1f} | {total(runs) / total(self.runs[base]):.2f} "
                f"| {statistics.median(ratios):.2f} | {tokens / passes:.2f} "
                f"| {accepted} of {drafted} | {_accuracy(results, truths)} |"
            )
        for engine in self.engines.values():
            engine.close()

    def compare_texts(self, one, other):
        pairs = zip(self.results(one), self.results(other), strict=True)
        same = [a.token_ids == b.token_ids for a, b in pairs]
        print(
            f"\n{sum(same)} of {len(same)} texts are the same for {one!r} and {other!r}.",
            flush=True,
        )


def _accuracy(results, truths):
    if not truths or isinstance(results[0].value, str):
        return ""
    right = [
        str(getattr(result.value, field)).lower() == str(value).lower()
        for result, truth in zip(results, truths, strict=True)
        for field, value in truth.items()
    ]
    return f"{sum(right)} of {len(right)}"


def on_records(title, model, count, seed, variants, *, batch=1, base=BASE):
    """`variants` has, for each constrained contender, its engine's options and its settings."""
    engines = {name: options for name, (options, _) in variants.items()}
    race = Race(title, model, **({BASE: {}} if base == BASE else {}), **engines)
    cases = list(records(count * batch, seed))
    for start in range(0, len(cases), batch):
        prompts, constraints, _ = zip(*cases[start : start + batch], strict=True)
        for name in _in_turn(list(variants), start // batch):
            options = {"temperature": 0, "max_tokens": 120, **variants[name][1]}
            race.run(name, prompts, [Settings(logits_processor=c, **options) for c in constraints])
        if base == BASE:
            plain = Settings(temperature=0, speculate=False, ignore_eos=True)
            lengths = [len(result.token_ids) for result in race.runs["default"][-1][1]]
            race.run(BASE, prompts, [dataclasses.replace(plain, max_tokens=n) for n in lengths])
    race.report(base, [truth for *_, truth in cases])
    race.compare_texts("default", "speculate=False")


def on_prose(title, model, count, seed, *, batch=1, tokens=48, options=None):
    race = Race(title, model, **{"speculate=False": {}, "default": options or {}})
    questions = [form.format(topic) for form in FORMS for topic in TOPICS]
    for number in range(count):
        places = range(number * batch, (number + 1) * batch)
        prompts = [[{"role": "user", "content": questions[at % len(questions)]}] for at in places]
        for name in _in_turn(list(race.engines), number):
            shared = {"max_tokens": tokens, "ignore_eos": True, "speculate": name == "default"}
            race.run(name, prompts, [Settings(seed=seed + at, **shared) for at in places])
    race.report("speculate=False")
    race.compare_texts("default", "speculate=False")


def _in_turn(names, number):
    return names[::-1] if number % 2 else names


def main():
    parts = ["records", "prose", "batch", "draft-model"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=[*parts, []])
    parser.add_argument("--count", type=int, default=16, help="prompts, one at a time")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    parts, count, seed = args.parts or parts, args.count, args.seed
    transformers.logging.disable_progress_bar()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")

    variants = {"speculate=False": ({}, {"speculate": False}), "default": ({}, {})}
    if "records" in parts:
        forward = {"fast_forward": ({}, {"fast_forward": True})}
        on_records("Records, one at a time", SMALL, count, seed, variants | forward)
    if "prose" in parts:
        on_prose("Sampled prose, one at a time", SMALL, count, seed)
    if "batch" in parts:
        on_prose("Sampled prose, 16 at a time", SMALL, count // 2, seed, batch=16, tokens=32)
        on_records("Records, 16 at a time", SMALL, count // 4, seed, variants, batch=16)
    if "draft-model" in parts:
        drafted = {"draft_model": SMALL}
        variants["draft model too"] = drafted, {}
        variants["draft model alone"] = drafted, {"speculate": ["model"]}
        title = "360M, drafted by 135M"
        on_records(f"{title}: records", LARGE, count // 3, seed, variants, base="speculate=False")
        on_prose(f"{title}: sampled prose", LARGE, count // 3, seed, options=drafted)


if __name__ == "__main__":
    main()
