"""The entries of a matcher. Each returns its result, or a negative reason why it has none."""

from __future__ import annotations

from ..meter import WITH_GIL
from ..records import DEAD, Arena
from ..toolchain.language import (
    I32,
    Bytes,
    Int64s,
    PyByteArray,
    PyObject,
    Record,
    entry,
    kernel,
)
from ..toolchain.primitives import (
    borrow,
    clear_error,
    end_borrow,
    get_buffer,
    release_buffer,
)
from .searches import (
    ACCEPT,
    ADVANCE,
    BINDS,
    CAN_STOP,
    COMPLETION,
    COST,
    EXPLORE,
    FILL,
    SHORTEN,
    search,
)

_WRITABLE_WITH_STRIDES_AND_FORMAT = 0x1D
GROWN = -20  # Less the result, where Python must account for the arena's growth.
_INT = ord("i")


class Buffer(Record):
    """CPython's `Py_buffer`."""

    data: int
    owner: int
    length: int
    item_bytes: int
    read_only: I32
    dimensions: I32
    format: int
    shape: int
    strides: int
    suboffsets: int
    internal: int


@kernel
def read_extent(address: int, axis: int) -> int:
    """An item of the shape or the strides of a matrix's `Buffer`."""
    borrow(address, 16)
    extent = Int64s(address)[axis]
    end_borrow(address, 16)
    return extent


@kernel
def is_int32_matrix(view: Buffer) -> bool:
    borrow(view.format, 2)
    is_int = Bytes(view.format)[0] == _INT and Bytes(view.format)[1] == 0
    end_borrow(view.format, 2)
    return is_int and view.dimensions == 2 and view.item_bytes == 4


@entry(keeps_gil=True)
def fill_at(a: Arena, state: int, budget: int, target: int, words: int) -> int:
    result = search(a, WITH_GIL, FILL, state, budget, target, words)
    return GROWN - result if a.grown and result >= 0 else result


@entry(keeps_gil=True)
def fill_row(a: Arena, state: int, budget: int, mask: PyObject, row: int) -> int:
    """0, with nothing done, unless `mask` is a plain int32 matrix that has this row."""
    view, result = Buffer(), 0
    if get_buffer(mask, view.address, _WRITABLE_WITH_STRIDES_AND_FORMAT) != 0:
        clear_error()
    else:
        if is_int32_matrix(view):
            rows, words = read_extent(view.shape, 0), read_extent(view.shape, 1)
            packed = read_extent(view.strides, 1) == 4
            if 0 <= row < rows and words >= a.token_trie.words and packed:
                target = view.data + row * read_extent(view.strides, 0)
                result = fill_at(a, state, budget, target, words)
        release_buffer(view.address)
    view.free()
    return result


@entry(keeps_gil=True)
def accept(a: Arena, state: int, budget: int, token: int) -> int:
    """The next state, or DEAD."""
    if token < 0 or token >= a.token_trie.size:
        return DEAD
    result = search(a, WITH_GIL, ACCEPT, state, budget, token, 0)
    return GROWN - result if a.grown and result >= 0 else result


@entry(keeps_gil=True)
def replay(a: Arena, state: int, token: int) -> int:
    """The state after a token that another arena of this grammar has accepted."""
    return search(a, WITH_GIL, ADVANCE, state, 0, token, 0)


@entry(keeps_gil=True)
def can_stop(a: Arena, state: int) -> int:
    return search(a, WITH_GIL, CAN_STOP, state, 0, 0, 0)


@entry(keeps_gil=True)
def budget_binds(a: Arena, state: int, budget: int) -> int:
    return search(a, WITH_GIL, BINDS, state, budget, 0, 0)


@entry(keeps_gil=True)
def tokens_to_finish(a: Arena, state: int, enough: int) -> int:
    """The state's cost, or a bound on it of at most `enough`. MISSING if it has no completion."""
    return search(a, WITH_GIL, COST, state, enough, 0, 0)


@entry(keeps_gil=True)
def shorten_completion(a: Arena) -> int:
    """Give a new arena's start state the shortest completion that can be found."""
    return search(a, WITH_GIL, SHORTEN, 0, 0, 0, 0)


@entry(keeps_gil=True)
def explore_masks(a: Arena, work: int) -> int:
    return search(a, WITH_GIL, EXPLORE, 0, work, 0, 0)


@entry(keeps_gil=True)
def write_completion(a: Arena, state: int, tokens: PyByteArray, room: int) -> int:
    return search(a, WITH_GIL, COMPLETION, state, 0, tokens, room)
