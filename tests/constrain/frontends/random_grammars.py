"""Seeded random grammars in both syntaxes, and their comparison with Lark's own parser."""

import itertools
import random

import lark
import pytest
from constrain.cursor import Cursor

from constrain import ConstraintError

# Each is (Lark, GBNF). They overlap, so that one text can be cut in many ways.
SHARED_LEAVES = [
    *((f'"{text}"', f'"{text}"') for text in ("a", "a", "b", "b", "c", "ab", "ba", "é")),
    ("/[ab]/", "[ab]"),
    ("/[b-c]/", "[b-c]"),
    ("/[^a]/", "[^a]"),
    ("/./s", "."),
]
LARK_TERMINALS = [
    *("/a+/", "/[ab]+/", "/a|ab/", "/ab|a/", "/a+?b?/", "/b(ab)*/", "/c.*?c/", "/a{2,3}/"),
    *('"A"i', '"a".."b"', '" "', "/ ?b/", "/[ a]+/", r"/\n/", r"/#a/", '"a" | "ab" | "abc"'),
    *("/a(?!b)/", "/a+(?=b)/", r"/b\b/", "/[ab]+(?<!b)/", '("a" | "b")~2 ["c"]'),
    *(r"/\bab?\b/", "/(?<=a)b+/", "/(?<![ a])[ab]/", "/^a+/m", r"/\b +/"),
]
IGNORED = [
    *('" "', "/ +/", "/ +/", r"/[ \n]+/", r"/[ \n]+/", r"/#[^\n]*/", r"/#[^\n]*/", r"/#.*?\n/"),
    *("/c+/", "/[ c]+/", "/ab?/", "/ c*/", "/ (?=a)/", r"/\n+/", "/# ?/", "/(ab)+/"),
]
# Each is (Lark, GBNF).
REPEATS = [
    *((sign, sign) for sign in "??**+"),
    *(("~2", "{2}"), ("~0..2", "{0,2}"), ("~1..3", "{1,3}"), ("~2..3", "{2,3}")),
]


def seeds(quick, long):
    """Runs a test on a few seeds, and on many under `-m slow`."""
    many = pytest.param(range(quick, quick + long), marks=pytest.mark.slow, id="long")
    return pytest.mark.parametrize("seeds", [pytest.param(range(quick), id="quick"), many])


class Grammars:
    """Each method returns one thing in Lark and in GBNF."""

    def __init__(self, rng, *, lark_only=False):
        self.rng = rng
        self.names = ["start", *(f"r{i}" for i in range(rng.randint(0, 4)))]
        self.lark_only = lark_only
        self.terminals = rng.sample(LARK_TERMINALS, 3) if lark_only else []
        self.ends = rng.choice((None, None, None, "first", "last"))  # Where all calls stand.
        self.made = []

    def grammar(self):
        rng = self.rng
        bodies = {name: self.rule() for name in self.names}
        lines = [f"{name}: {body[0]}" for name, body in bodies.items()]
        if self.lark_only:
            lines = [rng.choice(("", "", "?", "!")) + line for line in lines]
            lines += [f"T{i}{rng.choice(('', '.2'))}: {t}" for i, t in enumerate(self.terminals)]
            lines += [f"%ignore {one}" for one in set(rng.sample(IGNORED, rng.randint(0, 3)))]
            lines[len(self.names) :] = sorted(lines[len(self.names) :])
            lines += ["pair{x, y}: x y | y pair{x, y}"]
        gbnf = [f"{name} ::= {body[1]}" for name, body in bodies.items()]
        return "\n".join(lines) + "\n", "\n".join(["root ::= start", *gbnf]) + "\n"

    def rule(self):
        branches = [self.sequence(2) for _ in range(self.rng.randint(1, 3))]
        if self.ends:
            for index, branch in enumerate(branches):
                if self.rng.random() < 0.7:
                    parts = [branch, (self.rng.choice(self.names),) * 2]
                    branches[index] = joined(" ", parts[:: 1 if self.ends == "last" else -1])
        return joined(" | ", branches)

    def sequence(self, depth):
        items = [self.item(depth) for _ in range(self.rng.choice((0, 1, 1, 1, 2, 2, 2, 3)))]
        return joined(" ", items) if items else ("", '""')

    def item(self, depth):
        rng = self.rng
        if self.made and rng.random() < 0.2:  # Equal neighbours are what the simplifier looks for.
            item = rng.choice(self.made[-2:])
        elif depth and rng.random() < 0.25:
            branches = [self.sequence(depth - 1) for _ in range(rng.choice((1, 1, 2)))]
            item = tuple(f"({text})" for text in joined(" | ", branches))
        else:
            item = self.atom()
        if len(item[0]) < 30:
            self.made.append(item)
        if self.lark_only and rng.random() < 0.07:
            return f"[{item[0]}]", ""
        return joined("", [item, rng.choice(REPEATS)]) if rng.random() < 0.3 else item

    def atom(self):
        rng = self.rng
        if not self.ends and rng.random() < 0.35:
            return (rng.choice(self.names),) * 2
        if self.lark_only and rng.random() < 0.05:
            return f'pair{{"a", {rng.choice((*self.names, "T0"))}}}', ""
        if self.lark_only and rng.random() < 0.5:
            return f"T{rng.randrange(3)}", ""
        return rng.choice(SHARED_LEAVES)


def joined(glue, pairs):
    return tuple(glue.join(side) for side in zip(*pairs, strict=True))


def oracle(grammar, **options):
    """Whether Lark parses a text; None if it refuses the grammar."""
    try:
        parser = lark.Lark(grammar, lexer="dynamic_complete", ambiguity="forest", **options)
    except lark.LarkError:
        return None

    def parses(text):
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        except RuntimeError as error:  # It parsed, with and without ignored text at the end.
            assert "multiple start symbol" in str(error)
        return True

    return parses


def has_text(constraint):
    try:
        Cursor.start(constraint)
    except ConstraintError:
        return False
    return True


def walked_text(constraint, rng, alphabet, length):
    """A text by the constraint's own word: some random characters, then its way to finish."""
    cursor, text = Cursor.start(constraint), ""
    for _ in range(length):
        for char in rng.sample(alphabet, len(alphabet)):
            if (after := cursor.feed(char.encode())) is not None:
                cursor, text = after, text + char
                break
    return text + cursor.completion().decode()


def mutated(text, rng, alphabet):
    start = rng.randint(0, len(text))
    return text[:start] + rng.choice(("", *alphabet)) + text[start + rng.randint(0, 1) :]


def trial_texts(constraint, rng, alphabet):
    """Texts that the constraint gives, near misses of those, and texts made without asking it."""
    short = ["".join(chars) for n in (0, 1) for chars in itertools.product(alphabet, repeat=n)]
    blind = ["".join(rng.choices(alphabet, k=rng.randint(2, 4))) for _ in range(12)]
    walks = []
    if constraint is not None and has_text(constraint):
        walks = [walked_text(constraint, rng, alphabet, rng.randint(0, 6)) for _ in range(8)]
        assert all(map(constraint.matches, walks))
        walks = [text for text in walks if len(text) <= 12]  # Lark can be very slow.
    return sorted({*short, *blind, *walks, *(mutated(w, rng, alphabet) for w in walks * 2)})


def assert_agrees(build, source, parses, rng, alphabet):
    """Returns the constraint, and the trial texts that it matches."""
    try:
        constraint = build(source)
    except ConstraintError as error:
        assert "has no text" in str(error), source
        constraint = None
    alive = constraint is not None and has_text(constraint)
    matched = []
    for text in trial_texts(constraint, rng, alphabet):
        ours = alive and constraint.matches(text)
        assert ours == parses(text), f"{text!r} under\n{source}"
        matched += [text] * ours
    return constraint, matched


def random_pair(seed, *, lark_only=False):
    rng = random.Random(seed)
    return rng, *Grammars(rng, lark_only=lark_only).grammar()
