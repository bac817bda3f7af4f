"""mlx-lm: a processor for `logits_processors=`, in `generate`, `stream_generate` and batches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import constrain

from ._engines import load
from ._vocabularies import listed

__all__ = ["logits_processor"]


def logits_processor(
    constraint: constrain.Constraint, tokenizer: Any, *, max_tokens: int | None = None
) -> Callable[[Any, Any], Any]:
    """`tokenizer` is the one that `mlx_lm.load` gives. Reusable, and a batch may share it."""
    mx = load("mlx.core", "mlx-lm>=0.28")
    processor = constrain.LogitsProcessor(
        constraint,
        tokenizer,
        eos_token_ids=listed(getattr(tokenizer, "eos_token_ids", None)),
        max_tokens=max_tokens,
    )

    def process(tokens: Any, logits: Any) -> Any:
        # Only the tokens are read here, so the forward pass stays lazy and on the device.
        bias = processor(np.asarray(tokens), np.zeros(logits.shape, np.float32))
        return logits + mx.array(bias).astype(logits.dtype)

    return process
