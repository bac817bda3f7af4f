"""One text, for engines that feed a filter its tokens one by one."""

from __future__ import annotations

import array

import numpy as np

import constrain


class Text:
    def __init__(self, processor: constrain.LogitsProcessor) -> None:
        self.processor = processor
        self.tokens = array.array("q")

    def restart(self) -> None:
        del self.tokens[:]
        self.processor.reset()

    def mask(self) -> np.ndarray:
        """[1, words]. After the end, or a forbidden token, it allows the end tokens only."""
        mask = np.empty((1, -(-len(self.processor.vocabulary) // 32)), np.int32)
        [matcher] = self.processor.matchers(self.tokens[:], prompt_length=0)
        assert matcher is not None
        matcher.fill_mask(mask, 0)
        return mask
