"""Seeded random patterns over a tiny alphabet, so that short texts reach every corner of them."""

import itertools
from dataclasses import dataclass
from random import Random

ALPHABET = "ab \né"
PYTHON_ATOMS = (*"aaabb é.", r"\n", "[ab]", "[^a]", r"\w", r"\W", r"\s", "(?s:.)", "(?i:A)", "ab")
PYTHON_ANCHORS = (r"\b", r"\b", r"\B", "^", "$", r"\A", r"\Z", "(?m:^)", "(?m:$)", r"(?a:\b)")
ECMA_ATOMS = (*"aaabb é.", r"\n", "[ab]", "[^a]", r"\w", r"\W", r"\s", "[^]", r"[\xe9-\xff]", "ab")
ECMA_ANCHORS = (r"\b", r"\B", "^", "^", "$", "$")
COUNTS = ("*", "*", "+", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}", "{3,5}", "{0,4}")


@dataclass
class Patterns:
    rng: Random
    ecma: bool = False  # ECMA-262's syntax, whose lookbehinds may have any width.
    atomic: bool = False  # With atomic groups and possessive repeats.
    assertions: float = 0.2  # The share of terms that are anchors or lookarounds.

    def pattern(self, depth=2):
        return "|".join(self.branch(depth) for _ in range(self.rng.choice((1, 1, 1, 2, 3))))

    def branch(self, depth):
        return "".join(self.term(depth) for _ in range(self.rng.choice((0, 1, 1, 2, 2, 2, 3))))

    def atom(self):
        return self.rng.choice(ECMA_ATOMS if self.ecma else PYTHON_ATOMS)

    def term(self, depth):
        rng = self.rng
        if rng.random() < self.assertions:
            return self.assertion(depth)
        if depth and rng.random() < 0.4:
            opening = "(?>" if self.atomic and rng.random() < 0.4 else "(?:"
            atom = f"{opening}{self.pattern(depth - 1)})"
        else:
            atom = self.atom()
        if rng.random() < 0.5:
            return atom
        return atom + rng.choice(COUNTS) + rng.choice(("", "", "?", "+" if self.atomic else ""))

    def assertion(self, depth):
        rng = self.rng
        kind = rng.randrange(3) if depth else 0
        if kind == 1:
            return f"(?{rng.choice('=!')}{self.pattern(depth - 1)})"
        if kind == 2:
            body = (
                self.pattern(depth - 1) if self.ecma else self.fixed(rng.randint(1, 3), depth - 1)
            )
            return f"(?<{rng.choice('=!')}{body})"
        return rng.choice(ECMA_ANCHORS if self.ecma else PYTHON_ANCHORS)

    def fixed(self, width, depth):
        rng = self.rng
        if rng.random() < 0.2:
            return f"(?:{self.fixed(width, depth)}|{self.fixed(width, depth)})"
        parts = [self.atom().replace("ab", "a") for _ in range(width)]
        if rng.random() < 0.4:
            parts.insert(rng.randint(0, width), self.assertion(depth))
        return "".join(parts)

    def with_conditions(self):
        """Two groups that may or may not take part, then conditions on them."""
        rng = self.rng
        shapes = ("({})?{}", "(?:({})|{})", "(?:({}){})??", "(?:{}|({}))")
        groups = (rng.choice(shapes).format(self.branch(0), self.branch(0)) for _ in range(2))
        conditions = (
            f"(?({rng.randint(1, 2)}){self.branch(1)}|{self.branch(0)}){rng.choice(('', '', '+'))}"
            for _ in range(rng.randint(1, 3))
        )
        return "".join([*groups, *conditions])


def texts(rng, extra=40):
    """Every text of up to two characters, and some longer ones."""
    short = (itertools.product(ALPHABET, repeat=length) for length in range(3))
    longer = (rng.choices("aaabb" + ALPHABET, k=rng.randint(3, 7)) for _ in range(extra))
    return ["".join(text) for text in itertools.chain(*short, longer)]
