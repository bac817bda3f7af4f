"""Hash-consing: equal trees are one object, so `is` compares them. The tables are weak."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Made = TypeVar("Made")

# Guards the front ends' `cachetools` caches. A fork waits for it.
LOCK = threading.RLock()

# Atomic, so a table needs no lock. `WeakValueDictionary` uses it too, but is several times slower.
_remove_if_dead = vars(weakref)["_remove_dead_weakref"]


class _Entry(weakref.ref[Any]):
    __slots__ = ("key",)

    key: tuple[Any, ...]


def interned(kind: Callable[..., Made]) -> Callable[..., Made]:
    made: dict[tuple[Any, ...], _Entry] = {}
    remove_if_dead = _remove_if_dead  # An entry may die after the module's globals are cleared.

    def forget(entry: _Entry) -> None:
        remove_if_dead(made, entry.key)

    def make(*arguments: Any) -> Made:
        entry = made.get(arguments)
        if entry is not None and (found := entry()) is not None:
            return found
        new = kind(*arguments)
        entry = _Entry(new, forget)
        entry.key = arguments
        while (found := made.setdefault(arguments, entry)()) is None:
            remove_if_dead(made, arguments)
        return found

    return make


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )
