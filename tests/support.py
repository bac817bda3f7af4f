"""What tests of every part do with a matcher."""

import numpy as np
import pytest

from constrain import Vocabulary


def allowed_array(matcher):
    mask = np.zeros((1, (len(matcher.grammar.vocabulary) + 31) // 32), np.int32)
    matcher.fill_mask(mask, 0)
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little").view(bool))


def allowed_tokens(matcher):
    return allowed_array(matcher).tolist()


def random_walk(matcher, rng):
    """Tokens drawn from the masks until one ends the text, which is left out."""
    tokens = []
    while True:
        allowed = allowed_array(matcher)
        assert len(allowed), f"a dead end after {matcher.grammar.vocabulary.decode(tokens)!r}"
        token = int(allowed[rng.randrange(len(allowed))])
        assert matcher.accept(token)
        if matcher.is_finished:
            return tokens
        tokens.append(token)


def accepted_tokens(matcher):
    """The plain twin of a mask: `accept`, tried on every token."""
    accepted = []
    for token in range(len(matcher.grammar.vocabulary)):
        if matcher.accept(token):
            accepted.append(token)
            matcher.rollback(1)
    return accepted


def vocabulary_of(*words, **options):
    """Token i writes byte i, 256 ends, and `words` follow."""
    tokens = [*(bytes([byte]) for byte in range(256)), None, *words]
    return Vocabulary(tokens, eos_token_ids=[256], **options)


def seeds(quick, slow):
    """Runs a test over a few seeds in CI, and over many more under `-m slow`."""
    many = pytest.param(range(quick, quick + slow), marks=pytest.mark.slow, id="many")
    return pytest.mark.parametrize("seeds", [pytest.param(range(quick), id="few"), many])
