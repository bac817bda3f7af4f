"""transformers: fills the next masks during the forward pass.

`generate` takes a `constrain.LogitsProcessor` as it is, but calls it only once the logits are
there. Its stopping criteria see each token as soon as it is chosen, so one that never stops
anything can start the masks then. The processor finds them in the grammar's cache.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import constrain

from ._engines import load
from ._vocabularies import listed

__all__ = ["hooks"]


def hooks(
    constraint: constrain.Constraint | Sequence[constrain.Constraint | None],
    tokenizer: Any,
    *,
    model: Any = None,
    max_tokens: int | None = None,
) -> dict[str, Any]:
    """Keyword arguments for `generate`.

    With `model`, its own end tokens count too, and an assistant may have another tokenizer.
    """
    transformers = load("transformers", "transformers>=5")
    ends = width = None
    if model is not None:
        ends = listed(model.generation_config.eos_token_id, tokenizer.eos_token_id)
        width = len(model.get_output_embeddings().weight)
    processor = constrain.LogitsProcessor(
        constraint, tokenizer, eos_token_ids=ends, max_tokens=max_tokens
    )

    def mask_own_logits(input_ids: Any, scores: Any) -> Any:
        # transformers holds two tokenizers to be the same when their models' widths are.
        return processor(input_ids, scores) if scores.shape[-1] == width else scores

    return {
        "logits_processor": transformers.LogitsProcessorList(
            [processor if model is None else mask_own_logits]
        ),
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
