"""Constraints that are hard for a mask engine: compile time, and the slowest step.

    slow_cases.py [--only NAME] [--files FOLDER_OR_FILE ...] [--random 40] [--steps 40]

Each case is walked with no budget, with a roomy one, and with one that binds. A case of
../shared/data/slow-cases.jsonl follows its own text first; after that, and for the others, tokens
are drawn from the masks. Times are those of this thread's CPU, and a step is one mask and one
accept.
"""

import argparse
import gc
import json
import random
import re
import resource
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from contenders import EOS, WORDS, encoding, token_bytes
from paired import markdown
from real_grammars import constraint_of
from replay import DATA, read_cases

import constrain

KINDS = {"json_schema": constrain.JsonSchema, "regex": constrain.Regex, "file": constraint_of}
ROOMY = 8192  # tokens
TIGHT = 12  # tokens more than the least budget
SLOW_STEP = 25  # ms
ADDRESS_SPACE = 2 << 30
MASK = np.zeros((1, WORDS), np.int32)


class Run(NamedTuple):
    compile_ms: float  # with `matcher()`
    step_ms: float
    refusal: str | None


def now():
    return time.thread_time() * 1e3


def fresh_vocabulary():
    vocabulary = constrain.Vocabulary(token_bytes(), eos_token_ids=[EOS])
    constrain.Regex("a").compile(vocabulary)
    return vocabulary


def drawn_token(rng):
    """Low ids are a tokenizer's commonest tokens, and its punctuation."""
    allowed = np.flatnonzero(np.unpackbits(MASK.view(np.uint8), bitorder="little"))
    assert len(allowed), "a dead end"
    return int(allowed[int(len(allowed) * rng.random() ** 4)])


def least_budget(constraint, vocabulary):
    try:
        constraint.compile(vocabulary).matcher(1)
    except constrain.ConstraintError as error:
        if found := re.search(r"max_tokens=(\d+) is enough", str(error)):
            return int(found[1])
        raise
    return 1


def run(case, vocabulary, budget, steps):
    """`budget` is a number of tokens, None, or ("least", how many more)."""
    rng, slowest, compiled = random.Random(0), 0.0, None
    text = encoding().encode_ordinary(case.get("text", ""))
    began = now()
    try:
        constraint = KINDS[case["kind"]](case["source"], **case.get("options", {}))
        if isinstance(budget, tuple):
            budget = least_budget(constraint, vocabulary) + budget[1]
        matcher = constraint.compile(vocabulary).matcher(budget)
        compiled = now() - began
        for step in range(len(text) + steps):
            began = now()
            matcher.fill_mask(MASK)
            spent = now() - began
            follows = step < len(text) and MASK[0, text[step] >> 5] >> (text[step] & 31) & 1
            token = text[step] if follows else drawn_token(rng)
            began = now()
            assert matcher.accept(token)
            slowest = max(slowest, spent + now() - began)
            if matcher.is_finished:
                break
    except constrain.ConstraintError as error:
        spent = now() - began
        return Run(compiled or spent, max(slowest, spent) if compiled else 0.0, str(error))
    return Run(compiled, slowest, None)


def measured(case, steps):
    """Each run gets a vocabulary of its own, so that no token table is ready."""
    gc.collect()
    budgets = None, case.get("max_tokens") or ROOMY, ("least", TIGHT)
    return [run(case, fresh_vocabulary(), budget, steps) for budget in budgets]


def one_walk():
    """No byte leads this pattern's state back to itself, so its mask visits every trie node."""
    case = {"kind": "regex", "source": "(?s)(..)*"}
    return statistics.median(run(case, fresh_vocabulary(), None, 1).step_ms for _ in range(5))


def table(cases, steps):
    rows = []
    for case in cases:
        runs = measured(case, steps)
        cells = ("refused" if own.refusal else f"{own.step_ms:,.1f}" for own in runs)
        rows.append([f"`{case['name']}`", f"{max(own.compile_ms for own in runs):,.0f}", *cells])
    heading = ["ms", "Compile", "Slowest step", "with a budget", "with one that binds"]
    return markdown(heading, rows)


def file_cases(paths):
    for path in paths:
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            if file.suffix == ".json":
                source, options = json.loads(file.read_bytes()), {"property_order": "any"}
                yield {
                    "name": file.name,
                    "kind": "json_schema",
                    "source": source,
                    "options": options,
                }
            elif file.suffix in (".lark", ".gbnf"):
                yield {"name": file.name, "kind": "file", "source": file}


def random_count(rng):
    high = rng.choice((3, 5, 10, 20, 40, 80, 200))
    return f"{{{rng.choice((0, 1, 1, rng.randint(0, high)))},{high}}}"


def random_counts(rng):
    pattern = rng.choice((".", r"\w", "[a-z]", r"\S", "[^,]", "[A-Za-z ]", r"\d"))
    pattern += random_count(rng)
    for joint in rng.sample(
        (" ", " ?", r"\n", r"\n?", ", ", r"\s?", r"\. ", ""), rng.randint(1, 2)
    ):
        pattern = f"({pattern}{joint}){random_count(rng)}"
    return {"kind": "regex", "source": pattern}


def random_set(rng):
    text = {"type": "string"}
    item = rng.choice(
        (
            text,
            text | {"maxLength": rng.randint(2, 40)},
            text | {"pattern": "^[a-z]+$"},
            {"type": "integer"},
            {"type": "number"},
            {"enum": [f"value{i}" for i in range(300)]},
            {"type": "array", "items": {"type": "integer"}},
            {"type": "object", "properties": {"name": text}, "required": ["name"]},
        )
    )
    least = rng.choice((2, 3, 5, 10, 20, 50, 200))
    schema = {"type": "array", "items": item, "uniqueItems": True, "minItems": least}
    return {"kind": "json_schema", "source": schema}


def random_table(count, steps, verbose):
    vocabulary, rows = fresh_vocabulary(), []
    for title, make in (("Nested counts", random_counts), ("Sets", random_set)):
        cases = [make(random.Random(seed)) for seed in range(count)]
        for name, budget in (
            ("none", None),
            ("roomy", ROOMY),
            ("binds", ("least", TIGHT)),
        ):
            runs = [run(case, vocabulary, budget, steps) for case in cases]
            done = [own for own in runs if not own.refusal]
            refused = [max(own[:2]) for own in runs if own.refusal]
            quick = sum(own.step_ms < SLOW_STEP and own.compile_ms < 2000 for own in done)
            slowest = max((own.step_ms for own in done), default=0)
            figures = quick, len(done) - quick, f"{slowest:,.0f}", len(refused)
            rows.append([title, name, *figures, f"{max(refused, default=0):,.0f}"])
            for case, own in zip(cases, runs, strict=True):
                if verbose and (own.refusal or own.step_ms >= SLOW_STEP):
                    print(
                        name,
                        str(case["source"])[:150],
                        f"{own.compile_ms:.0f} {own.step_ms:.0f}",
                        own.refusal,
                    )
    heading = ["Random", "Budget", f"Steps under {SLOW_STEP} ms", "Slower", "Slowest, ms"]
    return markdown([*heading, "Refused", "Slowest refusal, ms"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="take the cases whose name matches this")
    parser.add_argument("--files", type=Path, nargs="*", default=[], help="schemas and grammars")
    parser.add_argument("--random", type=int, default=40, help="random cases of each kind")
    parser.add_argument("--steps", type=int, default=40, help="tokens drawn in each walk")
    parser.add_argument("--verbose", action="store_true", help="list the slow random cases")
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    cases = [*read_cases(DATA / "slow-cases.jsonl"), *file_cases(args.files)]
    print(table([case for case in cases if re.search(args.only, case["name"])], args.steps))
    if args.random:
        print(f"\n{random_table(args.random, args.steps, args.verbose)}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"\nThe process peaked at {peak:,} MiB. One walk of the trie took {one_walk():.1f} ms.")


if __name__ == "__main__":
    main()
