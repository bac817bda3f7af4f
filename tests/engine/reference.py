"""The plain twins of the engine's fast paths: transformers' own forward pass and `generate`."""

import math
import random
import threading

import torch


@torch.inference_mode()
def logprobs_after(model, tokens):
    """[tokens, width]: row `i` is of the token that follows `tokens[i]`."""
    return model(torch.tensor([tokens])).logits[0].float().log_softmax(-1)


def log_likelihood(model, tokens, start):
    rows = logprobs_after(model, tokens)
    return sum(rows[at - 1, tokens[at]].item() for at in range(start, len(tokens)))


def greedy(model, prompt, count, **options):
    ids = torch.tensor([prompt])
    output = model.generate(
        ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=count, **options
    )
    return output[0, len(prompt) :].tolist()


def random_prompts(lengths, seed=0):
    rng = random.Random(seed)
    return [[rng.randrange(3, 350) for _ in range(length)] for length in lengths]


def fits(counts, probabilities):
    """Whether a chi-squared test at about one in 100,000 lets the counts come from these."""
    if any(not probabilities.get(key) for key in counts):
        return False
    total = sum(counts.values())
    cells = [(counts.get(key, 0), p * total) for key, p in probabilities.items() if p]
    rare = [cell for cell in cells if cell[1] < 5]
    cells = [cell for cell in cells if cell[1] >= 5]
    if rare:
        cells.append((sum(seen for seen, _ in rare), max(sum(due for _, due in rare), 1)))
    statistic = sum((seen - due) ** 2 / due for seen, due in cells)
    freedom = max(len(cells) - 1, 1)
    spread = 2 / (9 * freedom)  # Wilson and Hilferty's approximation.
    return statistic < freedom * (1 - spread + 4.3 * math.sqrt(spread)) ** 3


class Gate:
    """A processor that holds the engine's thread at its `at`-th call, until it is opened."""

    def __init__(self, at=1):
        self.reached, self.opened = threading.Event(), threading.Event()
        self._calls_left = at

    def __call__(self, input_ids, logits):
        self._calls_left -= 1
        if not self._calls_left:
            self.reached.set()
            assert self.opened.wait(60)
        return logits


def together(engine, requests):
    """The futures of (prompt, settings) pairs that are sure to arrive before one step."""
    from constrain.engine import Settings

    gate = Gate()
    engine.submit([5], Settings(max_tokens=1, logits_processor=gate))
    assert gate.reached.wait(60)
    futures = [engine.submit(prompt, settings) for prompt, settings in requests]
    gate.opened.set()
    return futures
