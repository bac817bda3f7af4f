"""Linear layers with their weights packed once for oneDNN.

On a CPU the plain layers repack their weights in every call that has more than one token, which
doubles the cost of small batches and of draft trees. The operators are private to torch, so they
are checked for, and the model is compared with itself afterwards.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from transformers.pytorch_utils import Conv1D

_USUAL_TOKENS = 16


class PackedLinear(torch.nn.Module):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        """`weight` is [outputs, inputs]."""
        super().__init__()
        self.out_features, self.in_features = weight.shape
        # Plain attributes: models read `weight.dtype`, and nothing may convert or save it.
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _USUAL_TOKENS)
        self.bias = None if bias is None else bias.detach()
        self._linear = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        if not states.numel():
            return states.new_empty(*states.shape[:-1], self.out_features)
        return self._linear(states, self.weight, self.bias, "none", [], "")


def can_pack(device: torch.device, dtype: torch.dtype) -> bool:
    return (
        device.type == "cpu"
        and dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


def pack_linears(model: torch.nn.Module, still_right: Callable[[], bool]) -> None:
    """Replace the model's linear layers, and put them back unless it is `still_right`."""
    plain = [
        (parent, name, child)
        for parent in model.modules()
        for name, child in parent.named_children()
        if type(child) in (torch.nn.Linear, Conv1D)
    ]
    try:
        for parent, name, layer in plain:
            weight = layer.weight.detach()
            packed = PackedLinear(weight.T if isinstance(layer, Conv1D) else weight, layer.bias)
            setattr(parent, name, packed)
        if still_right():
            return
    except RuntimeError:  # This build of oneDNN has no kernel for one of the shapes.
        pass
    for parent, name, layer in plain:
        setattr(parent, name, layer)
