"""The builder's worker process: pickled recipes in, pickled constraints or refusals out.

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

from .recipes import Recipe, Refusal

HEADER_BYTES = 8
MAX_MEMORY = 4 * 2**30


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(HEADER_BYTES) + payload


def _reply(recipe: Recipe) -> bytes:
    """The constraint, or the message and the parameter of a refusal."""
    try:
        constraint = recipe.build()
        constraint.matches("")  # Has it a text, and is that known within the core's work limit?
        return pickle.dumps(constraint)
    except Refusal as refusal:
        return pickle.dumps(refusal.args)
    except constrain.ConstraintError as error:
        message = str(error)
    except MemoryError:
        message = f"compiling it passed the limit of {MAX_MEMORY >> 30} GB; make it smaller"
    except Exception as error:
        traceback.print_exc()
        message = f"it could not be compiled ({type(error).__name__})"
    return pickle.dumps((message, recipe.param))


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
            reply = _reply(pickle.loads(orders.get()))
    os._exit(0)


if __name__ == "__main__":
    _main()
