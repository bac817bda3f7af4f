"""Calls a user's `f(input_ids, logits)` on one row at a time. If it fails, its request does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..requests.tree import Node
from ..results import GenerationError
from ..transfer import upload


def run_callables(logits: torch.Tensor, nodes: list[Node], *, after_mask: bool) -> bool:
    """Whether any was called."""
    called = False
    for row, node in enumerate(nodes):
        request = node.sequence.request
        for function in request.after_mask if after_mask else request.before_mask:
            if node.outcome.error is not None:
                break
            called = True
            try:
                logits[row] = _call(function, upload([node.tokens()], logits.device), logits[row])
            except BaseException as error:  # Even SystemExit: this thread serves other requests.
                node.outcome.error = error
    return called


def _call(function: Callable[..., Any], input_ids: torch.Tensor, row: torch.Tensor) -> torch.Tensor:
    given = row.unsqueeze(0).clone()  # It may keep what it is shown.
    returned = function(input_ids, given)
    if returned is None:  # It worked in place.
        returned = given
    if isinstance(returned, np.ndarray):
        returned = upload(returned, row.device, np.float32)
    if not isinstance(returned, torch.Tensor) or returned.shape not in (given.shape, row.shape):
        found = getattr(returned, "shape", type(returned).__name__)
        raise GenerationError(
            f"the logits processor {function!r:.80} must return logits of shape "
            f"{tuple(given.shape)}, not {found}"
        )
    return returned.reshape(row.shape)
