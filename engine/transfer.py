"""Copies between host and device. A step waits for the device once, in `Download.run`."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch


def upload(values: Any, device: torch.device, dtype: Any = np.int64) -> torch.Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(values, dtype))
    if device.type == "cuda":  # A copy from pageable memory would wait for the device.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def upload_into(target: torch.Tensor, values: np.ndarray) -> None:
    """torch keeps the pinned copy from being reused until the device has read it."""
    tensor = torch.from_numpy(values)
    target.copy_(tensor.pin_memory() if target.is_cuda else tensor, non_blocking=target.is_cuda)


@contextlib.contextmanager
def watching_waits(*, this_thread: bool = False) -> Iterator[list[str]]:
    """Lists the file and line of each wait for a CUDA device, by torch's sync debug mode."""
    waits: list[str] = []
    thread, mode = threading.get_ident(), torch.cuda.get_sync_debug_mode()
    show = warnings.showwarning

    def note(message: Any, category: Any, filename: str, lineno: int, *rest: Any) -> None:
        if "called a synchronizing" not in str(message):
            show(message, category, filename, lineno, *rest)
        elif not this_thread or threading.get_ident() == thread:
            waits.append(f"{filename}:{lineno}")

    with warnings.catch_warnings():
        warnings.filterwarnings("always", ".*called a synchronizing")
        warnings.filterwarnings("ignore", ".*debug mode is a prototype")
        warnings.showwarning = note  # type: ignore[assignment]
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(mode)


def rows_of(tensor: torch.Tensor, rows: list[int]) -> torch.Tensor:
    """`rows` ascend. A view where they are neighbours, and otherwise a copy."""
    if rows[-1] - rows[0] == len(rows) - 1:
        return tensor[rows[0] : rows[-1] + 1]
    return tensor.index_select(0, upload(rows, tensor.device))


class Download:
    """Gathers small tensors, fetches them in one copy, and assigns their rows to objects."""

    def __init__(self) -> None:
        self._entries: list[tuple[Sequence[object], str, torch.Tensor]] = []

    def add(self, targets: Sequence[object], field: str, tensor: torch.Tensor) -> None:
        """Row `i` will become that field of `targets[i]`, as float32 or int32."""
        self._entries.append((targets, field, tensor))

    def run(self) -> None:
        if not self._entries:
            return
        tensors = [tensor for _, _, tensor in self._entries]
        arrays = map(_copied, tensors) if _on_host(tensors) else _fetched(tensors)
        for (targets, field, _), rows in zip(self._entries, arrays, strict=True):
            for target, row in zip(targets, rows, strict=True):
                setattr(target, field, row)


def _on_host(tensors: list[torch.Tensor]) -> bool:
    return all(tensor.is_cpu for tensor in tensors)


def _copied(tensor: torch.Tensor) -> np.ndarray:
    if tensor.is_floating_point():
        return tensor.float().numpy().copy()
    return tensor.numpy().astype(np.int32)


def _fetched(tensors: list[torch.Tensor]) -> Iterator[np.ndarray]:
    words = [
        tensor.float().view(torch.int32) if tensor.is_floating_point() else tensor.int()
        for tensor in tensors
    ]
    flat = torch.cat([part.reshape(-1) for part in words]).cpu().numpy()
    start = 0
    for tensor in tensors:
        array = flat[start : start + tensor.numel()].reshape(tuple(tensor.shape))
        start += tensor.numel()
        yield array.view(np.float32) if tensor.is_floating_point() else array
