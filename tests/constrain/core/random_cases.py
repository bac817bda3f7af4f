"""Seeded constraints from every front end, each with a vocabulary cut from its own texts.

Such tokens cross lexemes and split characters wherever the constraint has a corner, and there are
enough of them for the core to use token tables.
"""

import itertools
import random

from constrain import ConstraintError, Gbnf, JsonSchema, Lark, Regex, Vocabulary
from constrain.runtime.cursor import Cursor
from tests.constrain.frontends.grammars.random_grammars import random_pair
from tests.constrain.frontends.regex.random_patterns import Patterns
from tests.constrain.frontends.schema.random_schemas import RandomSchema
from tests.support import allowed_tokens

_LIKELY = 'aabbc"]},: 1\né'.encode()
_LARGE_LARK = 3000  # bytes. These are so ambiguous that Earley's cubic time would rule the run.
_WIDE = (r"\w", ".", "[^a]", r'[^"\n]', "[a-z]", r"[\w ]", r"\S", "(?:[a-z]b?)", r"(?:\w+ )")
_COUNTS = ("*", "+", "{0,3}", "{2,9}", "{1,12}", "{10}", "{0,40}", "{4,}", "{9,11}", "?", "{0,25}")
_JOINTS = ("", "", " ", "a", '"', "\n", "ab", "é", "(?:, |b)", r"\b", "(?!b)")


def _wide_pattern(rng):
    parts = (
        rng.choice(_WIDE) + rng.choice(_COUNTS) + rng.choice(_JOINTS)
        for _ in range(rng.randint(1, 3))
    )
    pattern = f"(?:{''.join(parts)}){rng.choice(('', '', '+', '{2}', '{1,3}'))}"
    return rng.choice(("", "", "", "(?=.{3,14}$)", "(?!ab$|b$)", "(?=.*b)")) + pattern


def _constraint(rng, seed):
    match seed % 6:
        case 0:
            return Regex(Patterns(rng).pattern())
        case 1:
            return Regex(_wide_pattern(rng))
        case 2:
            return Lark(random_pair(seed, lark_only=True)[1])
        case 3:
            return Gbnf(random_pair(seed)[2])
    return JsonSchema(RandomSchema(rng).root, property_order=rng.choice(("any", "schema")))


def random_text(constraint, rng, steps):
    """Random bytes that the constraint allows, then its shortest way to finish."""
    cursor, text = Cursor.start(constraint), b""
    for _ in range(steps):
        if not (allowed := cursor.next_bytes()):
            break
        likely = [byte for byte in _LIKELY if byte in allowed]
        byte = bytes([rng.choice(likely if likely and rng.random() < 0.85 else allowed)])
        cursor, text = cursor.feed(byte), text + byte
    return text + cursor.completion()


def _words(texts, rng):
    pieces = {b"".join(p) for p in itertools.product((b"a", b"b", b" ", b'"', b"\xc3"), repeat=3)}
    for text in texts:
        for _ in range(min(4 * len(text), 60)):
            start = rng.randrange(len(text))
            piece = text[start : start + rng.choice((2, 2, 3, 3, 4, 6, 9, 14))]
            pieces |= {piece, piece + bytes([rng.choice(_LIKELY)])}
    words = sorted(pieces)
    return words + rng.sample(words, 3)  # Real vocabularies hold some bytes twice.


def random_cases(seeds, *, dropped=0.0):
    """(rng, constraint, vocabulary, texts). Each single byte is left out with odds `dropped`."""
    for seed in seeds:
        rng = random.Random(seed)
        try:
            constraint = _constraint(rng, seed)
            Cursor.start(constraint)
        except ConstraintError:
            continue
        if isinstance(constraint, Lark) and len(constraint._ir.code) > _LARGE_LARK:
            continue
        texts = [random_text(constraint, rng, steps) for steps in (0, 3, 8, 15, 30, 30)]
        tokens = [bytes([byte]) for byte in range(256) if rng.random() >= dropped]
        tokens += _words(texts, rng)
        rng.shuffle(tokens)
        vocabulary = Vocabulary(
            [*tokens, None, None],
            eos_token_ids=[len(tokens)],
            drops_leading_space=rng.random() < 0.15,
        )
        print(f"seed {seed}: {constraint!r}")  # Shown for a failure.
        yield rng, constraint, vocabulary, texts


def random_tokens(text, vocabulary, rng):
    """One of the tokenisations of `text`, from a vocabulary that has every byte."""
    ids = {piece: token for token, piece in enumerate(vocabulary.tokens)}
    if vocabulary.drops_leading_space and (text.startswith(b" ") or rng.random() < 0.5):
        text = b" " + text
    tokens = []
    while text:
        piece = rng.choice([text[:n] for n in range(1, 17) if text[:n] in ids])
        tokens.append(ids[piece])
        text = text[len(piece) :]
    return tokens


def next_token(allowed, vocabulary, rng):
    """Long tokens and likely bytes are favoured, as they meet more corners."""
    some = rng.choices(allowed, k=6)
    pieces = [vocabulary.tokens[token] or b"" for token in some]
    return rng.choices(some, [1 + 3 * sum(map(_LIKELY.__contains__, p)) for p in pieces])[0]


def assert_same_masks(matcher, twin, steps, rng):
    for _ in range(steps):
        allowed = allowed_tokens(matcher)
        assert allowed == allowed_tokens(twin)
        if allowed:
            token = next_token(allowed, matcher.grammar.vocabulary, rng)
            assert matcher.accept(token) and twin.accept(token)
