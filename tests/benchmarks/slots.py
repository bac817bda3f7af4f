"""How right and how fast `Engine.extract` is on labelled requests, and what validators cost.

    python -m tests.benchmarks.slots [--rows 10] [--large-rows 4] [--keep FILE] [--seconds N]

With `--keep`, a later run adds what an earlier one did not reach within its `--seconds`.
"""

import argparse
import collections
import functools
import json
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import llguidance.hf
import llguidance.numpy
import numpy as np
import pydantic
import torch
from pydantic_core import from_json
from transformers import AutoModelForCausalLM, AutoTokenizer

import constrain
from constrain.engine import Engine, Settings
from tests.benchmarks import extraction
from tests.benchmarks.paired import markdown

DATA = Path(__file__).parents[3] / "shared" / "data" / "slots.jsonl"
TUNING_ROWS = 20  # of each task. The prompt and the confidence were chosen on these.
MAX_TOKENS = 120
PEER_TOKENS = 60  # Its batch lasts as long as its longest text, and its keys may repeat for ever.
TRIES = 8

Task = collections.namedtuple("Task", "name fields rows pool")


def tasks(count):
    by_name = collections.defaultdict(list)
    for row in map(json.loads, DATA.read_text().splitlines()):
        by_name[row["task"]].append((row["text"], row["record"]))
    for name, rows in by_name.items():
        random.Random(0).shuffle(rows)
        tuning, rest = rows[:TUNING_ROWS], rows[TUNING_ROWS:]
        yield Task(name, list(rows[0][1]), rest[:count], rest[count:][::-1] + tuning)


def type_of(task, string):
    return pydantic.create_model(task.name, **dict.fromkeys(task.fields, (string | None, None)))


def texts_of(task):
    return [text for text, _ in task.rows]


# Each way gives, for each row, {field: (value, confidence)}.


def extracted(engine, task, string, examples):
    results = engine.extract(texts_of(task), type_of(task, string), examples=task.pool[:examples])
    for found in results:
        fields = {name[1:]: field for name, field in found.fields.items() if found.value}
        assert all(found.text[slice(*f.span)] == f.value for f in fields.values() if f.span)
        assert string is str or all(f.span or f.value is None for f in fields.values())
        yield {name: (field.value, field.confidence) for name, field in fields.items()}


def as_fields(text):
    """Of a text that was cut off, the fields that are whole."""
    return {key: (value, None) for key, value in from_json(text, allow_partial=True).items()}


def generated(engine, prompts, constraints):
    settings = [
        Settings(logits_processor=each, temperature=0, max_tokens=MAX_TOKENS, budget=False)
        for each in constraints
    ]
    return [as_fields(result.text) for result in engine.generate_batch(prompts, settings)]


def schema_in_the_prompt(engine, task):
    schema = constrain.JsonSchema(type_of(task, str), additional_properties=False)
    system = {"role": "system", "content": f"Answer in JSON.\n{json.dumps(schema.schema)}"}
    prompts = [[system, {"role": "user", "content": text}] for text in texts_of(task)]
    return generated(engine, prompts, [schema] * len(prompts))


def extractor_of(engine, task):
    return engine._extractor(type_of(task, constrain.Quote), examples=task.pool[:4])


def written_once(engine, task):
    extractor, texts = extractor_of(engine, task), texts_of(task)
    return generated(engine, map(extractor.prompt, texts), map(extractor.target.constraint, texts))


def in_llguidance(engine, every, model):
    """One batch in transformers. `patternProperties` lets keys come in any order, as ours do."""
    tokenizer, matchers, prompts = engine.tokenizer, [], []
    for task, text in ((each, text) for each in every for text in texts_of(each)):
        prompts.append(extractor_of(engine, task).prompt(text))
        words = [word.span() for word in re.finditer(r"\w+|[^\w\s]", text)]
        spans = {text[start:end] for start, _ in words for _, end in words if start < end}
        schema = {
            "type": "object",
            "patternProperties": {f"^({'|'.join(task.fields)})$": {"enum": [*spans, None]}},
            "additionalProperties": False,
        }
        spacing = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, overrides=spacing)
        matchers.append(llguidance.LLMatcher(_llguidance_tokenizer(tokenizer), grammar))
    inputs = tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
    start = inputs.input_ids.shape[1]
    mask = llguidance.numpy.allocate_token_bitmask(len(prompts), len(tokenizer))

    def process(ids, logits):
        for row, matcher in enumerate(matchers):
            if ids.shape[1] > start and not matcher.is_stopped():
                assert matcher.consume_token(int(ids[row, -1])), matcher.get_error()
            llguidance.numpy.fill_next_token_bitmask(matcher, mask, row)
        constrain.apply_mask(logits, mask)  # llguidance's own kernel needs a C++ compiler.
        return logits

    output = model.generate(
        **inputs, logits_processor=[process], max_new_tokens=PEER_TOKENS, do_sample=False
    )
    return map(as_fields, tokenizer.batch_decode(output[:, start:], skip_special_tokens=True))


@functools.cache
def _llguidance_tokenizer(tokenizer):
    return llguidance.hf.from_tokenizer(tokenizer)


BASE, PEER = "`extract`, 4 examples, free strings", "That prompt, llguidance in transformers"
POOL = "`extract`, a pool, quotes"
WAYS = {
    "The JSON Schema as the prompt, free strings": schema_in_the_prompt,
    "`extract`, no examples, quotes": lambda *both: extracted(*both, constrain.Quote, 0),
    BASE: lambda *both: extracted(*both, str, 4),
    PEER: in_llguidance,
    "That prompt, `generate` with quotes": written_once,
    "`extract`, 4 examples, quotes": lambda *both: extracted(*both, constrain.Quote, 4),
    POOL: lambda *both: extracted(*both, constrain.Quote, 300),
}


@functools.lru_cache(1)
def loaded(size):
    name = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(name)


def measure(size, way, count):
    """Each way has a new engine, so that it finds no other's prompts in the cache."""
    model, tokenizer = loaded(size)
    with Engine(model, tokenizer=tokenizer, kv_cache_bytes=1 << 31) as engine:
        engine.generate("Hi", Settings(logits_processor=constrain.Regex("a")))
        _llguidance_tokenizer(tokenizer)
        model.generate(**tokenizer("Hi", return_tensors="pt"), max_new_tokens=1)
        every, started = list(tasks(rows_for(way, count))), time.perf_counter()
        if way == PEER:
            answers = list(in_llguidance(engine, every, model))
        else:
            with ThreadPoolExecutor(len(every)) as threads:  # So that all tasks share one batch.
                each = threads.map(lambda task: list(WAYS[way](engine, task)), every)
                answers = [answer for own in each for answer in own]
        return {"answers": answers, "seconds": time.perf_counter() - started}


def judged(answers, rows):
    """For each row, each value that was given: whether it is right, in the text, and how sure."""
    for answer, (text, truth) in zip(answers, rows, strict=True):
        given = {key: pair for key, pair in answer.items() if pair[0] is not None}
        yield [(value == truth[key], value in text, sure) for key, (value, sure) in given.items()]


def f1(counts):
    """`counts` is [..., rows, (right, given and true)]."""
    right, total = np.moveaxis(counts.sum(-2), -1, 0)
    return 200 * right / total


def auroc(values):
    right = np.array([sure for is_right, _, sure in values if is_right])[:, None]
    wrong = np.array([sure for is_right, _, sure in values if not is_right])
    return f"{((right > wrong) + (right == wrong) / 2).mean():.2f}"


def scores(count, answers):
    """Of the first `count` rows of each task: every value's verdict, and each row's `counts`."""
    every = list(tasks(count))
    step = len(answers) // len(every)
    answers = [answer for index, answer in enumerate(answers) if index % step < count]
    rows = [row for task in every for row in task.rows]
    verdicts = list(judged(answers, rows))
    counts = [
        (sum(value[0] for value in own), len(own) + sum(v is not None for v in truth.values()))
        for own, (_, truth) in zip(verdicts, rows, strict=True)
    ]
    return [value for own in verdicts for value in own], np.array(counts)


def rows_for(way, count):
    return -(-count // 2) if way in (PEER, POOL) else count


def table(size, count, results):
    lines = []
    for way, result in results.items():
        values, own = scores(rows_for(way, count), result["answers"])
        _, base = scores(rows_for(way, count), results[BASE]["answers"])
        draws = np.random.default_rng(0).integers(len(own), size=(2000, len(own)))
        low, high = np.percentile(f1(own[draws]) - f1(base[draws]), [2.5, 97.5])
        lines.append(
            [
                way,
                len(own),
                f"{f1(own):.0f}",
                "" if way == BASE else f"{f1(own) - f1(base):+.0f} ({low:+.0f} to {high:+.0f})",
                f"{1 - np.mean([value[1] for value in values]):.0%}" if values else "",
                auroc(values) if values and values[0][2] is not None else "",
                f"{len(own) / result['seconds']:.2f}",
            ]
        )
    header = ["Rows", "F1", "Against free strings", "Not in the text", "AUROC", "Records a second"]
    return markdown([f"SmolLM2-{size}", *header], lines)


def one_word(text):
    if len(text.split()) != 1:
        raise ValueError("must be one word")
    return text


def validators(count):
    """Made-up records whose person's name, which the text gives in full, must be one word."""
    model, tokenizer = loaded("135M")
    prompts, schemas = [], []
    for number, (prompt, _, _) in enumerate(extraction.records(count, 0)):
        kind, (fields, *_) = list(extraction.KINDS.items())[number % len(extraction.KINDS)]
        name = Annotated[str, pydantic.AfterValidator(one_word)]
        types = {k: name if v == extraction.NAMES else t for k, (t, v) in fields.items()}
        prompts.append(prompt)
        schemas.append(constrain.JsonSchema(pydantic.create_model(kind, **types)))
    lines = []
    for title, rounds, retries in (("Going back", 1, TRIES - 1), ("Whole retries", TRIES, 0)):
        with Engine(model, tokenizer=tokenizer) as engine:
            left = list(range(count))
            for attempt in range(rounds):
                options = {"max_tokens": MAX_TOKENS, "max_retries": retries}
                settings = [
                    Settings(logits_processor=schemas[n], seed=attempt * count + n, **options)
                    for n in left
                ]
                results = dict(
                    zip(
                        left,
                        engine.generate_batch([prompts[n] for n in left], settings),
                        strict=True,
                    )
                )
                left = [n for n, result in results.items() if result.error]
                assert all(schemas[n].parse(results[n].text) for n in results if n not in left)
            lines.append([title, count - len(left), f"{engine.stats().generated_tokens:,}"])
    return markdown([f"{count} records, up to {TRIES} tries", "Valid", "Tokens written"], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10, help="of each task, for 135M")
    parser.add_argument("--large-rows", type=int, default=4, help="of each task, for 360M")
    parser.add_argument("--validated", type=int, default=18, help="records, for the validators")
    parser.add_argument("--keep", type=Path, help="a JSON file for the measurements")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start none after this")
    args, started = parser.parse_args(), time.monotonic()
    sizes = {size: n for size, n in (("135M", args.rows), ("360M", args.large_rows)) if n}
    jobs = {f"validators {args.validated}": functools.partial(validators, args.validated)}
    for size, count in sizes.items():
        jobs |= {
            f"{size} {count} {way}": functools.partial(measure, size, way, count) for way in WAYS
        }
    kept = json.loads(args.keep.read_text()) if args.keep and args.keep.exists() else {}
    for name, job in jobs.items():
        if name not in kept:
            if time.monotonic() - started > args.seconds:
                raise SystemExit(f"Out of time before {name}. Run it again.")
            kept[name] = job()
            if args.keep:
                args.keep.write_text(json.dumps(kept))
    for size, count in sizes.items():
        print(table(size, count, {way: kept[f"{size} {count} {way}"] for way in WAYS}), end="\n\n")
    print(kept[f"validators {args.validated}"])


if __name__ == "__main__":
    main()
