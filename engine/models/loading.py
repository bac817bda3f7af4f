"""From a name, a folder or a model object to a checked runner with its memory.

Nothing in this folder imports transformers until a transformers model is loaded.
"""

from __future__ import annotations

import dataclasses
import logging
from pathlib import Path
from typing import Any

import torch

from constrain import ConstraintError

from ..checks import refuse
from . import memory, pretrained
from .choice import choose_runner, remembered_runner
from .decoder import Design, FusedDecoder
from .fallbacks import describe, fall_back
from .options import LoadOptions, best_device, checked_device, checked_dtype
from .own_cache_runner import OwnCacheRunner
from .paged_runner import PagedRunner
from .probe import Probe
from .runner import LoadedModel
from .transformers_network import input_device

_log = logging.getLogger("constrain.engine")

_CPU_CACHE_BYTES = 4 << 30  # Pages are only touched as blocks come into use.
_GPU_CACHE_SHARE = 0.85  # Of the memory that a pass leaves free.
_UNSTATED_CONTEXT = 1 << 17
_SAMPLING_FIELDS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
_MODEL_FILES = ("*config.json", "*.index.json", "*.safetensors", "*.bin")


def cache_budget(models: list[LoadedModel], max_batch_tokens: int) -> int:
    """On a GPU, most of what is free once the largest pass has been measured."""
    device = models[0].runner.device
    if device.type != "cuda":
        return _CPU_CACHE_BYTES
    try:
        needed = sum(model.runner.profile(max_batch_tokens) for model in models)
        torch.cuda.empty_cache()
        left = torch.cuda.mem_get_info(device)[0] - needed
    except torch.OutOfMemoryError:
        left = 0
    if left <= 0:
        refuse(
            "max_batch_tokens",
            f"a pass of {max_batch_tokens} tokens leaves the GPU no memory for keys and values",
            "give fewer, or take a smaller or quantised model",
        )
    # A model with a cache of its own was not measured, and reads a whole prompt in one pass.
    return int(left * (_GPU_CACHE_SHARE if models[0].runner.paged else 0.5))


def load_pretrained(source: Any, field: str, options: LoadOptions) -> LoadedModel:
    if pretrained.is_ready(source):
        return _from_object(source, field, options)
    is_chosen = options.device in (None, "auto")
    device = best_device() if is_chosen else options.device
    if not (is_chosen and device == "mps") or options.placement():
        return _from_files(source, field, options, checked_device(device))
    try:
        return _from_files(source, field, options, checked_device(device), on_trial=True)
    except Exception as error:  # MPS lacks operators and dtypes, and says so in many ways.
        if isinstance(error, ConstraintError) and error.place != "device":
            raise
        fault = describe(error)
    loaded = _from_files(source, field, options, torch.device("cpu"))
    fall_back(loaded.runner.fallbacks, "MPS", f"the model fails its probe there ({fault})")
    return loaded


def _from_object(source: Any, field: str, options: LoadOptions) -> LoadedModel:
    """It runs as it is. Only a `device` or `dtype` that says otherwise makes a changed copy."""
    for name in (*options.placement(), *(["revision"] if options.revision else [])):
        refuse(name, "is for loading a model, but this one is loaded", "pass it to from_pretrained")
    pretrained.require_causal(source, field)
    own = input_device(source)
    if options.device in (None, "auto"):
        moves = options.device and torch.cuda.is_available() and not pretrained.is_placed(source)
        device = checked_device("cuda") if moves and own.type == "cpu" else own
    else:
        device = checked_device(options.device)
    dtype = checked_dtype(options.dtype) or source.dtype
    if device.type == "meta":
        refuse(field, "has no weights, as it is on the meta device")
    if (device, dtype) == (own, source.dtype):
        model, owned = pretrained.sharing_weights(source).eval(), False
    elif pretrained.is_placed(source):
        refuse(
            "dtype" if device == own else "device",
            f"{field} is quantised or dispatched, and so stays in {source.dtype} on {own}",
            "leave it out, or give it when you load the model",
        )
    else:
        model, owned = pretrained.cast_copy(source, dtype).to(device).eval(), True
    probe = Probe.of(model)
    return LoadedModel(choose_runner(model, probe, owned=owned)[0], probe.width, **_facts(model))


def _from_files(
    source: Any, field: str, options: LoadOptions, device: torch.device, *, on_trial: bool = False
) -> LoadedModel:
    """A device `on_trial` must give the logits that the CPU gives, or this raises."""
    dtype = torch.float32 if options.dtype is None and device.type == "cpu" else options.dtype
    dtype = checked_dtype(dtype)
    placement = options.placement()
    is_plain = not placement and not options.trust_remote_code
    folder = pretrained.folder_of(source, options.revision) if is_plain else None
    note = None if folder is None else memory.recall(_note_name(folder, device, dtype))
    if folder and note and note["design"] and (loaded := _from_note(folder, note, device)):
        return loaded

    if placement:
        placement.setdefault("device_map", device)
    model = pretrained.read_model(
        source, field, dtype=dtype or "auto", **options.origin(), **placement
    ).eval()
    on_cpu = Probe.of(model) if on_trial else None
    if not placement and model.device != device:
        model.to(device)
    if on_cpu and (fault := on_cpu.fault(OwnCacheRunner(model, use_cache=False))):
        raise RuntimeError(fault)
    if note and not note["design"] and (runner := remembered_runner(model, Probe(**note["probe"]))):
        return LoadedModel(runner, note["probe"]["width"], **note["facts"])

    probe = on_cpu or Probe.of(model)
    runner, design = choose_runner(model, probe, owned=True)
    if folder and runner.paged and not runner.fallbacks:
        if design and not set(dict(model.named_parameters())) <= set(_stored_weights(folder)):
            return LoadedModel(runner, probe.width, **_facts(model))
        note = {
            "probe": probe.note(),
            "facts": _facts(model),
            "design": design and dataclasses.asdict(design),
            "dtype": str(model.dtype),
        }
        memory.remember(_note_name(folder, device, dtype), note)
    return LoadedModel(runner, probe.width, **_facts(model))


def _from_note(folder: Path, note: dict[str, Any], device: torch.device) -> LoadedModel | None:
    """Straight from the weights' files, with none of transformers' model code."""
    try:
        dtype = checked_dtype(note["dtype"])
        assert dtype is not None
        design, weights = Design(**note["design"]), _stored_weights(folder)
        runner = PagedRunner(FusedDecoder(design, weights, device, dtype, owned=True))
        fault = Probe(**note["probe"]).fault(runner)
    except Exception as error:  # transformers loads it next, and says what is wrong with its files.
        fault = describe(error)
    if fault is None:
        return LoadedModel(runner, note["probe"]["width"], **note["facts"])
    _log.warning("probing the model in %s again, as it is not as remembered: %s", folder, fault)
    return None


def _stored_weights(folder: Path) -> dict[str, torch.Tensor]:
    """Mapped, not read. Like transformers, this prefers one file to shards."""
    from safetensors.torch import load_file

    files = [*folder.glob("model.safetensors")] or sorted(folder.glob("model-*.safetensors"))
    return {name: tensor for path in files for name, tensor in load_file(path).items()}


def _note_name(folder: Path, device: torch.device, dtype: torch.dtype | None) -> str:
    files = {path for pattern in _MODEL_FILES for path in folder.glob(pattern) if path.is_file()}
    files.discard(folder / "tokenizer_config.json")  # A hub's is fetched only after the model.
    return memory.name_for(files, device.type, dtype)


def _facts(model: Any) -> dict[str, Any]:
    """The fields of `LoadedModel` that come from the model's configuration."""
    config, generation = model.config.get_text_config(), model.generation_config
    context = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", 0)
    ends = getattr(generation, "eos_token_id", None)
    stated = generation.to_diff_dict() if generation is not None else {}
    return {
        "context_length": context if context > 0 else _UNSTATED_CONTEXT,
        "eos_token_ids": [ends] if isinstance(ends, int) else list(ends or ()),
        "sampling_defaults": {n: stated[n] for n in _SAMPLING_FIELDS if stated.get(n) is not None},
    }
