"""Caches of patterns and trees, bounded by the size of what was read and not only by its count.

One pattern can be a thousand times larger than another. So all the caches are emptied together,
each time the patterns read since the last time add up to `_CAPACITY`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_ENTRIES = 2048
_CAPACITY = 1_000_000  # Characters and steps of work. Each leaves some tens of bytes.

_clearers: list[Callable[[], None]] = []
_held = 0


def cached(function: Function) -> Function:
    wrapper = functools.lru_cache(maxsize=_ENTRIES)(function)
    _clearers.append(wrapper.cache_clear)
    return cast(Function, wrapper)


def account_for(size: int) -> None:
    """Note that a pattern of this size has been read."""
    global _held
    _held += size
    if _held > _CAPACITY:
        _held = 0
        for clear in _clearers:
            clear()
