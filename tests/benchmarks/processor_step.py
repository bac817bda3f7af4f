"""A logits processor's time for a step, beside XGrammar's, on the Llama 3 vocabulary.

Both are called through transformers' `LogitsProcessorList` with the tensors that `generate` makes,
on the same JSON text, in turns. Each pass starts with new processors; the figure for a position is
the median over the passes.

    python tests/benchmarks/processor_step.py
"""

import argparse
import json
import random
import time

import numpy as np
import torch
import transformers
import xgrammar
import xgrammar.contrib.hf
from contenders import EOS, SIZE, encoding, token_bytes

import constrain

SCHEMA = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "age": {"type": "integer"},
            "role": {"enum": ["admin", "editor", "viewer"]},
            "note": {"type": "string"},
        },
        "required": ["name", "age", "role", "note"],
        "additionalProperties": False,
    },
}
PROMPT = list(range(1000, 1050))
WINDOW = 30  # Steps on each side of a position, so that each window holds whole records.
POSITIONS = (40, 4000)


def text_tokens():
    rng, words = random.Random(0), ["river", "stone", "quiet", "north", "lamp", "garden"]
    records = [
        {
            "name": rng.choice(words).title(),
            "age": rng.randrange(99),
            "role": rng.choice(["admin", "editor", "viewer"]),
            "note": " ".join(rng.choices(words, k=6)),
        }
        for _ in range(200)
    ]
    return encoding().encode_ordinary(json.dumps(records))[: max(POSITIONS) + WINDOW]


def one_pass(makers, tokens, rows):
    """Microseconds, by engine and step."""
    lists = {name: transformers.LogitsProcessorList([make()]) for name, make in makers.items()}
    times = {name: [] for name in makers}
    logits = torch.randn(rows, SIZE)
    ids = torch.tensor([[row, *PROMPT] for row in range(rows)])
    for token in tokens:
        for name in random.sample(list(lists), len(lists)):
            scores = logits.clone()
            start = time.perf_counter_ns()
            scores = lists[name](ids, scores)
            times[name].append((time.perf_counter_ns() - start) / 1000)
            assert scores[-1, token] > -np.inf and scores[-1, EOS] == -np.inf
        ids = torch.cat([ids, torch.full((rows, 1), token)], dim=1)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1)
    parser.add_argument("--passes", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)

    vocabulary = constrain.Vocabulary(token_bytes(), eos_token_ids=[EOS])
    info = xgrammar.TokenizerInfo([t or b"" for t in token_bytes()], stop_token_ids=[EOS])
    theirs = xgrammar.GrammarCompiler(info).compile_json_schema(json.dumps(SCHEMA))
    makers = {
        "constrain": lambda: constrain.LogitsProcessor(constrain.JsonSchema(SCHEMA), vocabulary),
        "XGrammar": lambda: xgrammar.contrib.hf.LogitsProcessor(theirs),
    }
    tokens = text_tokens()
    passes = [one_pass(makers, tokens, options.rows) for _ in range(options.passes)]

    print("| Processor | First pass | Mean step | At token 40 | At token 4,000 | Growth |")
    print("|---|---|---|---|---|---|")
    for name in makers:
        steps = np.median([times[name] for times in passes], axis=0)
        early, late = (steps[at - WINDOW : at + WINDOW].mean() for at in POSITIONS)
        figures = (np.mean(passes[0][name]), steps.mean(), early, late)
        print("|", name, *(f"| {figure:.0f} µs" for figure in figures), f"| {late / early:.2f}× |")


if __name__ == "__main__":
    main()
