"""The builder's worker process: pickled calls in, and their pickled outcomes out.

It ends when its input does, even in the middle of a build, so it never outlives the server.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import sys
import threading
import traceback

import constrain

from .errors import ApiError

HEADER_BYTES = 8
MAX_MEMORY = 4 * 2**30


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(HEADER_BYTES) + payload


def _reply(work: bytes) -> bytes:
    """The call's value, or its ApiError, or a text that says how else it failed."""
    outcome: ApiError | str
    try:
        return pickle.dumps(pickle.loads(work)())
    except ApiError as error:
        outcome = error
    except MemoryError:
        outcome = f"passed the limit of {MAX_MEMORY >> 30} GB; make it smaller"
    except RecursionError:
        outcome = "failed, as it is nested too deeply; use $ref for inner parts"
    except Exception as error:
        traceback.print_exc()
        outcome = f"failed unexpectedly ({type(error).__name__})"
    return pickle.dumps(outcome)


def _limit_memory() -> None:
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # A lower limit is in force.
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))


def _read_orders(orders: queue.SimpleQueue[bytes]) -> None:
    while header := sys.stdin.buffer.read(HEADER_BYTES):
        orders.put(sys.stdin.buffer.read(int.from_bytes(header)))
    os._exit(0)


def _main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Nothing that is printed can pass for a reply.
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_orders, args=(orders,), daemon=True).start()
    constrain.JsonSchema({"type": "object"}).matches("")  # loads the core before any clock runs
    _limit_memory()
    reply = b""  # says that we are ready
    with contextlib.suppress(BrokenPipeError):
        while True:
            replies.write(frame(reply))
            replies.flush()
            reply = _reply(orders.get())
    os._exit(0)


if __name__ == "__main__":
    _main()
