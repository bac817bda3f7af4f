"""Holds off Python's cycle collector while a front end runs."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Lowering frees the many objects that it makes, but they would start the collector."""
    was_enabled = gc.isenabled()
    if was_enabled:  # Or it could stay off, had another thread turned it on meanwhile.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
