"""Loads a transformers tokenizer, and remembers enough of it to do without it at the next start."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any

from ..checks import refuse
from . import memory
from .light_tokenizer import LightTokenizer, note_for
from .options import LoadOptions
from .pretrained import folder_of, from_pretrained, is_ready

_FILES = ("config.json", "*token*", "tekken*", "vocab*", "merges*", "*.model", "*.jinja")


def load_tokenizer(source: Any, field: str, options: LoadOptions) -> Any:
    if hasattr(source, "get_vocab") and hasattr(source, "eos_token_id"):
        return source
    if is_ready(source):
        if not source.name_or_path:
            refuse("tokenizer", "is needed, as the model doesn't say where it came from")
        source = source.name_or_path
    folder = None if options.trust_remote_code else folder_of(source, options.revision)
    load = functools.partial(_from_files, source, field, options)
    if folder is not None and (note := memory.recall(_note_name(folder))) is not None:
        return LightTokenizer(note, load)
    tokenizer = load()
    if folder and hasattr(tokenizer, "backend_tokenizer") and (note := note_for(tokenizer)):
        memory.remember(_note_name(folder), note)
    return tokenizer


def _from_files(source: Any, field: str, options: LoadOptions) -> Any:
    import transformers

    load = transformers.AutoTokenizer.from_pretrained
    tokenizer = from_pretrained(load, source, field, **options.origin())
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):  # What it makes up without files.
        refuse(
            field, f"{os.fspath(source)!r} has no tokenizer's files", "save them beside the model"
        )
    return tokenizer


def _note_name(folder: Path) -> str:
    files = {path for pattern in _FILES for path in folder.glob(pattern) if path.is_file()}
    return memory.name_for(files, "tokenizer")
