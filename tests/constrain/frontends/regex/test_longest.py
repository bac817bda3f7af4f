"""The proof that `re.match` takes each text of a pattern whole, against `re` itself."""

import itertools
import random
import re

import pytest

from constrain.frontends.regex import python_syntax
from constrain.frontends.regex.longest import prefers_longest
from constrain.frontends.regex.refusals import Work
from tests.support import seeds

TEXTS = ["".join(text) for size in range(1, 7) for text in itertools.product("abc", repeat=size)]
COUNTS = ["", "", "", "?", "?", "*", "+", "{2}", "{0,2}", "{1,3}", "{2,}", "??", "+?"]


def is_proved(pattern):
    node = python_syntax.read(pattern, 0, Work(), in_order=True)
    return node.shortest > 0 and prefers_longest(node, Work())


def random_pattern(rng, depth):
    def item():
        if depth and rng.random() < 0.35:
            return f"(?:{random_pattern(rng, depth - 1)})"
        return rng.choice(["a", "b", "c", "[ab]", "[bc]"])

    sizes = rng.choices((0, 1, 2, 3), (1, 6, 6, 3), k=rng.choice((1, 1, 2, 3)))
    return "|".join("".join(item() + rng.choice(COUNTS) for _ in range(size)) for size in sizes)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"[0-9]+(\.[0-9]+)?", True),
        (r"\s*(<=|<|=)", True),
        (r"'([^']|'')*'", True),
        (r"[a-h]?[1-8]?x?[a-h][1-8]", True),
        (r"<|<=", False),
        (r"'.*?'", False),
        (r"a?(ab)?c?b", False),
    ],
)
def test_examples(pattern, expected):
    assert is_proved(pattern) == expected


@seeds(600, 10_000)
def test_what_is_proved_holds(seeds):
    for seed in seeds:
        pattern = random_pattern(random.Random(seed), 1 + seed % 2)
        if is_proved(pattern):
            compiled = re.compile(pattern)
            for text in filter(compiled.fullmatch, TEXTS):
                assert compiled.match(text)[0] == text, pattern
