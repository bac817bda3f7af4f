"""What speculation gains on records, and what it loses where there is little to guess.

    python -m tests.benchmarks.speculation [records] [prose] [batch] [draft-model]

The contenders take turns on each prompt. On records each has its own engine, so that none learns
from another or finds its prompt in the prefix cache: no prompt is seen twice, nothing is warmed up
on a schema, and the times include compiling it and reading the prompt. The unconstrained contender
writes as many tokens as the constrained one did. On prose they share an engine that has read the
prompt already, as two engines differ by more than what is measured.
"""

import argparse
import dataclasses
import time
from collections import defaultdict

import torch
import transformers

from constrain import Regex
from constrain.engine import Engine, Settings
from tests.benchmarks.extraction import records
from tests.benchmarks.paired import median_with_interval, print_table

SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
BASE = "unconstrained, unspeculated"
TOPICS = (
    "a lighthouse,bread,the desert,an old train,bees,a chess match,winter,a lost key,volcanoes,"
    "a night market,rivers,a violin,maps,a thunderstorm,owls,a harbour"
)
FORMS = "Write a story about {}.", "Tell me something about {}.", "Describe {} to a child."


def warm_engine(model, **options):
    """It has loaded the mask core and oneDNN's kernels."""
    engine = Engine(model, **options)
    engine.generate("1, 2, 3,", Settings(logits_processor=Regex("[0-9, ]{8}"), seed=0))
    return engine


class Race:
    def __init__(self, engines):
        self.engines = engines
        self.seconds, self.results = defaultdict(list), defaultdict(list)

    def run(self, name, prompts, settings):
        started = time.perf_counter()
        results = self.engines[name].generate_batch(prompts, settings, progress=False)
        self.seconds[name].append(time.perf_counter() - started)
        self.results[name].append(results)

    def report(self, title, base, truths=()):
        rows = [self._row(name, base, truths) for name in self.engines]
        columns = ["", "Tokens/s", "Ratio", "Median ratio (95% interval)", "Tokens a pass"]
        print_table(title, [*columns, "Drafts accepted", "Fields right"], rows)
        pairs = zip(self._all("default"), self._all("speculate=False"), strict=True)
        same = [one.token_ids == other.token_ids for one, other in pairs]
        print(f"\n{sum(same)} of {len(same)} texts are the same with and without speculation.")
        for engine in self.engines.values():
            engine.close()

    def _row(self, name, base, truths):
        results = self._all(name)
        (*own, total), (*others, base_total) = self._speeds(name), self._speeds(base)
        ratios = [one / other for one, other in zip(own, others, strict=True)]
        accepted = sum(each.accepted_tokens for each in results)
        return [
            name,
            f"{total:.1f}",
            f"{total / base_total:.2f}",
            "" if name == base else median_with_interval(ratios),
            f"{_tokens(results) / sum(each.forward_passes for each in results):.2f}",
            f"{accepted} of {sum(each.drafted_tokens for each in results)}",
            _accuracy(results, truths),
        ]

    def _all(self, name):
        return [result for run in self.results[name] for result in run]

    def _speeds(self, name):
        """Of each run, and then of them all."""
        seconds = [*self.seconds[name], sum(self.seconds[name])]
        runs = [*self.results[name], self._all(name)]
        return [_tokens(run) / time for run, time in zip(runs, seconds, strict=True)]


def _tokens(results):
    return sum(len(result.token_ids) for result in results)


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
    engines = {name: warm_engine(model, **options) for name, (options, _) in variants.items()}
    race = Race(({BASE: warm_engine(model)} if base == BASE else {}) | engines)
    cases = list(records(count * batch, seed))
    for start in range(0, len(cases), batch):
        prompts, constraints, _ = zip(*cases[start : start + batch], strict=True)
        for name in _in_turn(list(variants), start // batch):
            options = {"temperature": 0, "max_tokens": 120, **variants[name][1]}
            race.run(name, prompts, [Settings(logits_processor=c, **options) for c in constraints])
        if base == BASE:
            plain = Settings(temperature=0, speculate=False, ignore_eos=True)
            lengths = [len(result.token_ids) for result in race.results["default"][-1]]
            race.run(BASE, prompts, [dataclasses.replace(plain, max_tokens=n) for n in lengths])
    race.report(title, base, [truth for *_, truth in cases])


def on_prose(title, model, count, seed, *, batch=1, tokens=40, **options):
    engine = warm_engine(model, **options)
    race = Race({"speculate=False": engine, "default": engine})
    questions = [form.format(topic) for form in FORMS for topic in TOPICS.split(",")]
    for number in range(count):
        places = range(number * batch, (number + 1) * batch)
        prompts = [[{"role": "user", "content": questions[at % len(questions)]}] for at in places]
        engine.generate_batch(prompts, Settings(max_tokens=1, speculate=False), progress=False)
        for name in _in_turn(list(race.engines), number):
            shared = {"max_tokens": tokens, "ignore_eos": True, "speculate": name == "default"}
            shared["temperature"] = number // 2 % 2
            race.run(name, prompts, [Settings(seed=seed + at, **shared) for at in places])
    race.report(title, "speculate=False")


def _in_turn(names, number):
    return names[::-1] if number % 2 else names


def main():
    parts = ["records", "prose", "batch", "draft-model"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=[*parts, []])
    parser.add_argument("--count", type=int, default=12, help="prompts, one at a time")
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
        on_prose("Prose, greedy and sampled, one at a time", SMALL, count, seed)
    if "batch" in parts:
        on_prose("Prose, 16 at a time", SMALL, -(-count // 2), seed, batch=16, tokens=32)
        on_records("Records, 16 at a time", SMALL, -(-count // 12), seed, variants, batch=16)
    if "draft-model" in parts:
        drafted = {"draft_model": SMALL}
        variants["draft model too"] = drafted, {}
        variants["draft model alone"] = drafted, {"speculate": ["model"]}
        title = "360M, drafted by 135M"
        on_records(
            f"{title}: records", LARGE, -(-count // 6), seed, variants, base="speculate=False"
        )
        on_prose(f"{title}: prose", LARGE, -(-count // 3), seed, **drafted)


if __name__ == "__main__":
    main()
