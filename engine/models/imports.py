"""Importing torch and transformers is most of a start. This takes out what can be taken out."""

from __future__ import annotations

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

_SWITCH_SECONDS = 1e-4


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Imports make a million objects and no garbage, and the collector would walk them often."""
    if not gc.isenabled() or gc.get_freeze_count():  # The program manages it.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # Together, they move every object to the oldest generation.
        gc.enable()


@contextlib.contextmanager
def importing_meanwhile(*modules: str) -> Iterator[None]:
    """For a block that spends its time in torch's operators, which release the GIL."""
    if sys.modules.keys() >= set(modules):
        yield
        return
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)  # Or each operator would wait 5 ms to get it back.
    try:
        with without_collection(), ThreadPoolExecutor(1) as pool:
            imported = pool.map(importlib.import_module, modules)
            yield
        list(imported)  # This raises what an import raised.
    finally:
        sys.setswitchinterval(interval)
