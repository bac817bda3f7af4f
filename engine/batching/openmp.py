"""Keeps the number of OpenMP workers at that of the cores.

GNU OpenMP gives each thread that calls torch a team of its own. Once the teams together outnumber
the cores, every worker sleeps between operators instead of spinning, and a small model's pass takes
half as long again. So a caller dismisses its team as it posts a request, and the engine's thread
does when it has no work. A team comes back by itself at the next operator.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable

_SOFT_PAUSE = 1


def dismiss_team() -> None:
    if (pause := _pause()) is not None:
        pause(_SOFT_PAUSE)


@functools.cache
def _pause() -> Callable[[int], int] | None:
    if sys.platform != "linux":
        return None
    loaded = ctypes.CDLL(None)
    if hasattr(loaded, "kmp_set_blocktime"):  # LLVM's and Intel's would pause every thread's team.
        return None
    return getattr(loaded, "omp_pause_resource_all", None)
