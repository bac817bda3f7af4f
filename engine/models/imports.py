"""Importing torch and transformers is most of a start. This takes out what can be taken out."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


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
