"""transformers: fills the next masks during the forward pass.

`generate` takes a `constrain.LogitsProcessor` as it is, but calls it only once the logits are
there. Its stopping criteria see each token as soon as it is chosen, so one that never stops
anything can start the masks then. The processor finds them in the grammar's cache.
"""

from __future__ import annotations

import copy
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
    assistant_model: Any = None,
) -> dict[str, Any]:
    """Keyword arguments for `generate`. Reusable.

    An `assistant_model` given here drafts with no mask, so it may have another tokenizer.
    """
    transformers = load("transformers", "transformers>=5")
    processor = constrain.LogitsProcessor(
        constraint, tokenizer, eos_token_ids=eos_token_ids, max_tokens=max_tokens
    )
    steps = _Steps(processor)
    arguments = {
        "logits_processor": transformers.LogitsProcessorList([steps]),
        "stopping_criteria": transformers.StoppingCriteriaList([steps.start_masks]),
    }
    if assistant_model is not None:
        arguments["assistant_model"] = _unconstrained(assistant_model)
    return arguments


def _unconstrained(assistant: Any) -> Any:
    """The same weights, with a `generate` that drops the masks: its token ids mean other things."""

    def generate(*arguments: Any, logits_processor: Any = None, **options: Any) -> Any:
        others = [one for one in logits_processor or () if not isinstance(one, _Steps)]
        return assistant.generate(*arguments, logits_processor=others, **options)

    twin = copy.copy(assistant)
    twin.generate = generate
    return twin


class _Steps:
    def __init__(self, processor: constrain.LogitsProcessor) -> None:
        self._processor = processor
        self._buffer = constrain.MaskBuffer(processor.vocabulary)
        self._lock = threading.Lock()
        self._lengths = threading.local()  # `.next`: one more than that of the rows last masked.

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        self._lengths.next = input_ids.shape[-1] + 1
        return self._processor(input_ids, scores)

    def start_masks(self, input_ids: Any, scores: Any, **kwargs: Any) -> Any:
        """Criteria are also shown unchecked drafts, which the processor would take for prompts."""
        if input_ids.shape[-1] == getattr(self._lengths, "next", None):
            rows = input_ids.cpu()
            if set(rows[:, -1].tolist()) - set(self._processor.vocabulary.eos_token_ids):
                with self._lock:
                    self._buffer.start(self._processor.matchers(rows))
        return input_ids.new_zeros(len(input_ids)).bool()
