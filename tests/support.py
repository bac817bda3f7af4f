"""What tests of every part do with a matcher."""

import numpy as np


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
