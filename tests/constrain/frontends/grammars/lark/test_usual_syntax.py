"""The quick parser of grammar texts, against Lark's own."""

import random
from importlib.resources import files

from lark import Token
from lark.load_grammar import _literal_to_pattern, _parse_grammar

from constrain.frontends.grammars.lark.definitions import Definitions
from constrain.frontends.grammars.lark.loading import Importer, LarkSource, Loader
from constrain.frontends.grammars.lark.usual_syntax import parse_usual

HEADS = ["a:", "?a.2 :", "!?_b:", "A:", "_A.1:", "%ignore", "%declare", "%import a.", "%import a"]
PIECES = [
    *("a", "_B", '"x"', r'"\""i', r'"\\"', r'"\d"', r"/\//s", "/a\n/x", '"a".."z"', "(a|)", "[B]"),
    *("?", "*", "+", "~2", "~1..3", "|", "\n |", "-> a", "(", ")", "(a, B)", "1", ".", "/", '"'),
    *(" ", " ", " ", "\t", "\r\n", "// c", "\n # c\n", "\\\n", "\r", "\f"),
]


def test_random_texts_give_larks_trees():
    rng, taken = random.Random(0), 0
    for _ in range(4000):
        lines = (rng.choice(HEADS) + "".join(rng.choices(PIECES, k=rng.randrange(5))) for _ in "12")
        text = "\n".join(lines)
        if statements := parse_usual(text):
            taken += 1
            assert statements.trees == _parse_grammar(text, "").children, text
    assert taken > 100


def test_larks_own_grammars():
    for name in ("common", "lark"):
        text = (files("lark") / f"grammars/{name}.lark").read_text()
        assert parse_usual(text).trees == _parse_grammar(text, "").children


def test_escapes_give_larks_patterns():
    rng = random.Random(0)
    pieces = [*"an'é", *(f"\\{one}" for one in [*"nrtfd.'/\"\\é0", "x41"])]
    for _ in range(300):
        text = rng.choice('"/').join(["", "".join(rng.choices(pieces, k=3)), ""])
        grammar = f"start: A\nA: {text}"
        ours = Definitions(Loader(LarkSource(grammar), Importer(())), ()).terminals["A"].pattern
        assert ours == _literal_to_pattern(Token("STRING" if text[0] == '"' else "REGEXP", text))
