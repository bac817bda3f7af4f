"""transformers: fills the next masks during the forward pass.

`generate` takes a `constrain.LogitsProcessor` as it is, but calls it only once the logits are
there. Its stopping criteria see each token as soon as it is chosen, so one that never stops
anything can start the masks then. The processor finds them in the grammar's cache.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import constrain

from ._engines import load

__all__ = ["hooks"]


def hooks(
    constraint: constrain.Constraint | Sequence[constrain.Constraint | None],
    tokenizer: Any,
    *,
    eos_token_ids: int | Iterable[int] | None = None,
    max_tokens: int | None = None,
) -> dict[str, Any]:
    """Keyword arguments for `generate`, from those of `constrain.LogitsProcessor`."""
    transformers = load("transformers", "transformers>=5")
    processor = constrain.LogitsProcessor(
        constraint, tokenizer, eos_token_ids=eos_token_ids, max_tokens=max_tokens
    )
    return {
        "logits_processor": transformers.LogitsProcessorList([processor]),
        "stopping_criteria": transformers.StoppingCriteriaList([_EarlyMasks(processor)]),
    }


class _EarlyMasks:
    def __init__(self, processor: constrain.LogitsProcessor) -> None:
        self._processor = processor
        self._buffer = constrain.MaskBuffer(processor.vocabulary)
        self._lock = threading.Lock()

    def __call__(self, input_ids: Any, scores: Any, **kwargs: Any) -> Any:
        with self._lock:
            self._buffer.start(self._processor.matchers(input_ids))
        return input_ids.new_zeros(len(input_ids)).bool()
