"""What earlier starts found out about a model's files, kept beside the compiled core.

A note is named by a hash of all that it depends on, so none is ever out of date. A model's probe
is checked again at each start, and a tokenizer once, before it is remembered.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from constrain.core.toolchain import cache

_log = logging.getLogger("constrain.engine")

_KEPT_NOTES = 256


def name_for(files: Iterable[Path], *conditions: object) -> str:
    stamps = [(str(path.resolve()), path.stat()) for path in sorted(files)]
    known = [(path, status.st_size, status.st_mtime_ns) for path, status in stamps]
    digest = hashlib.sha256(repr((known, conditions, _versions())).encode())
    return f"probe-{digest.hexdigest()[:24]}.bin"


def recall(name: str) -> Any:
    found = (cache.read(folder / name) for folder in cache.folders())
    return next((json.loads(data) for data in found if data is not None), None)


def remember(name: str, note: Any) -> None:
    for folder in cache.folders():
        try:
            cache.prepare(folder)
            cache.write(folder / name, json.dumps(note).encode())
            notes = sorted(folder.glob("probe-*"), key=lambda path: path.stat().st_mtime)
            for path in notes[:-_KEPT_NOTES]:
                path.unlink(missing_ok=True)
            return
        except OSError as error:
            _log.info("the model's probe can't be remembered in %s: %s", folder, error)


@functools.cache
def _versions() -> tuple[str, ...]:
    own = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    others = (importlib.metadata.version(name) for name in ("transformers", "tokenizers"))
    return hashlib.sha256(own).hexdigest(), torch.__version__, *others
