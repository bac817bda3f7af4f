"""llama.cpp's model and context as Python objects that own them, with its log kept off stderr."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import logging
import os
import threading
import weakref
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

_log = logging.getLogger("constrain.engine.llama_cpp")

MAX_BATCH = 512
_ALL_LAYERS = 999
_NO_ROOM, _ABORTED = 1, 2
_ERROR_LEVEL = 4  # In ggml's own numbering, which llama-cpp-python's table has wrong.
_BATCH_FIELDS: dict[str, Any] = {
    "token": ctypes.c_int32,
    "pos": ctypes.c_int32,
    "n_seq_id": ctypes.c_int32,
    "seq_id": ctypes.c_void_p,
    "logits": ctypes.c_int8,
}
_this_thread = threading.local()


class LlamaError(RuntimeError):
    """What llama.cpp reported."""


@functools.cache
def library() -> Any:
    import llama_cpp
    from llama_cpp._logger import llama_log_callback as usual

    def log(level: int, text: bytes, data: Any) -> None:
        if (errors := getattr(_this_thread, "errors", None)) is None:  # Someone else's `Llama`.
            return usual(level, text, data)
        line = text.decode(errors="replace").strip()
        _log.debug("%s", line)
        if level == _ERROR_LEVEL:
            errors.append(line)

    library.callback = llama_cpp.llama_log_callback(log)  # type: ignore[attr-defined]
    llama_cpp.llama_log_set(library.callback, None)  # type: ignore[attr-defined]
    with logged():
        llama_cpp.llama_backend_init()
    return llama_cpp


@contextlib.contextmanager
def logged() -> Iterator[list[str]]:
    """Sends what llama.cpp says on this thread to our log. Gives the list of its errors."""
    outer, _this_thread.errors = getattr(_this_thread, "errors", None), []
    try:
        yield _this_thread.errors
    finally:
        _this_thread.errors = outer


def _failure(errors: list[str], otherwise: str) -> LlamaError:
    """The first error is the cause. It opens with the name of a C++ function."""
    cause = errors[0].split(": ", 1)[-1] if errors else otherwise
    return LlamaError(" ".join(cause.removeprefix("error loading model: ").split())[:300])


class Model:
    """The weights and the vocabulary. `model` is None once they are freed, as the program exits."""

    def __init__(self, path: Path, gpu_layers: int | None, gpu: int | None = None) -> None:
        """None puts every layer on the GPUs, if there are any. `gpu` is the only one to use."""
        llama = library()
        options = llama.llama_model_default_params()
        options.n_gpu_layers = _ALL_LAYERS if gpu_layers is None else gpu_layers
        if gpu is not None:
            options.split_mode, options.main_gpu = llama.LLAMA_SPLIT_MODE_NONE, gpu
        with logged() as errors:
            model = llama.llama_model_load_from_file(os.fsencode(path), options)
        if not model:
            raise _failure(errors, "llama.cpp gave no reason")
        self._alive = weakref.finalize(self, _free, llama.llama_model_free, model)
        self._model, self.vocab = model, llama.llama_model_get_vocab(model)
        self.uses_gpu = gpu_layers != 0
        self.width: int = llama.llama_vocab_n_tokens(self.vocab)

    @property
    def model(self) -> Any:
        return self._model if self._alive.alive else None

    def metadata(self, key: str) -> str | None:
        """`{}` in a key stands for the model's architecture."""
        if "{}" in key:
            key = key.format(self.metadata("general.architecture"))
        read = functools.partial(library().llama_model_meta_val_str, self.model, key.encode())
        if (size := read(None, 0)) < 0:
            return None
        text = ctypes.create_string_buffer(size + 1)
        read(text, size + 1)
        return text.value.decode(errors="replace")


class Entry(NamedTuple):
    """One token of a batch."""

    token: int
    position: int
    sequences: Sequence[int]
    """It is cached for all of these, and attends to what they have in common."""
    has_logits: bool


class Interrupt(threading.Event):
    """llama.cpp asks after every operator whether to stop, which is too often for a callback in
    Python. So it calls `PyList_Size` on a list that gains an item when the event is set."""

    def __init__(self) -> None:
        super().__init__()
        self.flag: list[None] = []

    def set(self) -> None:
        self.flag[:] = [None]
        super().set()


class Context:
    """A KV cache of `cells` tokens, each of which belongs to any set of `sequences` sequences."""

    def __init__(self, model: Model, cells: int, sequences: int, interrupt: Interrupt) -> None:
        llama = self._llama = library()
        options = llama.llama_context_default_params()
        options.n_ctx, options.n_seq_max, options.kv_unified = cells, sequences, True
        options.n_batch = options.n_ubatch = MAX_BATCH
        self._threads = options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.swa_full = True  # Or a prefix beyond the sliding window could not be shared.
        options.offload_kqv = options.op_offload = model.uses_gpu
        if model.metadata("general.file_type") == str(llama.LLAMA_FTYPE_ALL_F32):
            # Such a file is kept for its precision. Flash attention would round to float16.
            options.type_k = options.type_v = llama.GGML_TYPE_F32
            options.flash_attn_type = 0
        options.abort_callback = ctypes.cast(
            ctypes.pythonapi.PyList_Size, llama.ggml_abort_callback
        )
        options.abort_callback_data = id(interrupt.flag)
        with logged() as errors:
            context = llama.llama_init_from_model(model.model, options)
        if not context:
            raise _failure(errors, "there is no memory for its cache")
        self.close = weakref.finalize(self, _free, llama.llama_free, context, model, interrupt)
        self._context, self._memory = context, llama.llama_get_memory(context)
        self._width = model.width
        self._batch = llama.llama_batch()
        self._arrays = [(kind * MAX_BATCH)() for kind in _BATCH_FIELDS.values()]
        for name, own in zip(_BATCH_FIELDS, self._arrays, strict=True):
            setattr(self._batch, name, ctypes.cast(own, type(getattr(self._batch, name))))
        self.cells, self.has_cache = cells, bool(self._memory)

    def decode(self, entries: Sequence[Entry]) -> np.ndarray | None:
        """[entries that have logits, width]. None, with nothing done, if the cache has no room."""
        llama = self._llama
        tokens, positions, sequences, outputs = zip(*entries, strict=True)
        counts = [len(each) for each in sequences]
        ids = array("i", itertools.chain.from_iterable(sequences))
        starts = itertools.accumulate((4 * n for n in counts[:-1]), initial=ids.buffer_info()[0])
        columns = tokens, positions, counts, [*starts], outputs
        for own, values in zip(self._arrays, columns, strict=True):
            own[: len(entries)] = values
        self._batch.n_tokens = len(entries)
        with logged() as errors:
            status = llama.llama_decode(self._context, self._batch)
        if status == _NO_ROOM:
            return None
        if status == _ABORTED:
            raise InterruptedError
        if status:
            raise _failure(errors, f"llama_decode returned {status}")
        logits = np.empty((sum(outputs), self._width), np.float32)
        if logits.size:  # A copy, as a caller's processor may keep it for longer than we live.
            ctypes.memmove(logits.ctypes.data, llama.llama_get_logits(self._context), logits.nbytes)
        return logits

    def use_threads(self, count: int) -> None:
        if count != self._threads:
            self._threads = count
            with logged():
                self._llama.llama_set_n_threads(self._context, count, count)

    def copy(self, source: int, target: int, length: int = -1) -> None:
        """Make the first `length` tokens of one sequence those of an empty one too."""
        self._llama.llama_memory_seq_cp(self._memory, source, target, -1, length)

    def remove(self, sequence: int, start: int = -1) -> bool:
        """Drop a sequence's tokens from `start` on. False if this kind of cache can't."""
        with logged():
            return bool(self._llama.llama_memory_seq_rm(self._memory, sequence, start, -1))

    def first_position(self, sequence: int) -> int:
        """Above 0 once tokens that left the sliding window have been overwritten."""
        return int(self._llama.llama_memory_seq_pos_min(self._memory, sequence))

    def bytes_of(self, sequence: int) -> int:
        with logged():
            return int(self._llama.llama_state_seq_get_size(self._context, sequence))

    def clear(self) -> None:
        self._llama.llama_memory_clear(self._memory, True)

    def save(self) -> Any:
        with logged():
            state = (ctypes.c_uint8 * self._llama.llama_state_get_size(self._context))()
            self._llama.llama_state_get_data(self._context, state, len(state))
        return state

    def restore(self, state: Any) -> None:
        with logged() as errors:
            if not self._llama.llama_state_set_data(self._context, state, len(state)):
                raise _failure(errors, "its cache can't be restored")


def _free(free: Any, pointer: Any, *_needed_until_now: object) -> None:
    with logged():
        free(pointer)
