"""What the GPU engines' tests hold their rows to: a replay of the text from its start."""

import os
import socket

import torch

from tests.support import allowed_tokens
from tests.vocabularies import real_vocabulary

assert [name for _, name in socket.if_nameindex() if name != "lo"] == [], "run this by run.sh"

FOLDER = os.environ["SMOLLM2_FOLDER"]
VOCABULARY = real_vocabulary("smollm2")
[END] = VOCABULARY.eos_token_ids
WIDTH = len(VOCABULARY)


def replayed(constraint, text, max_tokens=None):
    matcher = constraint.compile(VOCABULARY).matcher(max_tokens=max_tokens)
    if not all(map(matcher.accept, text)) or matcher.is_finished:
        return [END]
    return allowed_tokens(matcher)


def finite(row):
    return torch.isfinite(row).nonzero().flatten().tolist()


def decoded(text):
    return VOCABULARY.decode(text).decode()
