"""Runs a search under an arena's lock and the meter, and tidies up after one that was stopped.

A search starts with the GIL held, because taking it back can cost more than a cached step. The
meter lets it go once the search proves slow.
"""

from __future__ import annotations

from ..budget.budget_masks import advance_within, mask_within, removes_tokens
from ..budget.completions import cost_of, cost_within, list_completion
from ..budget.fewest_tokens import minimize_completion
from ..masks.builder import begin_mask, reset_builder, write_mask
from ..masks.exploration import explore
from ..masks.forcing import list_forced, list_next, only_special, settled_prefix
from ..masks.table_cache import TABLE_CACHE_BYTES
from ..meter import BUSY, CHECK_EVERY, WITH_GIL, YIELDED, patience_of, start_meter, thread_meter
from ..parser.costs import IMPOSSIBLE
from ..parser.dominance import retract_assumptions
from ..parser.earley import clear_agenda, discard_row
from ..parser.loader import EMPTY_LANGUAGE, LOADED, load_ir
from ..parser.states import advance, after_bytes
from ..parser.summaries import abandon_summaries
from ..records import Arena
from ..toolchain.containers import BYTE_VALUES, MISSING, Header, clear, widen_map, widen_vector
from ..toolchain.language import STOPPED, Bytes, Int32s, catching, kernel
from ..toolchain.primitives import (
    acquire,
    acquire_within,
    atomic_add,
    borrow,
    drop_gil,
    end_borrow,
    release,
    take_gil,
)

# The searches. `perform` shows what each does with its arguments.
(
    FILL,
    ACCEPT,
    ADVANCE,
    CAN_STOP,
    BINDS,
    COST,
    SHORTEN,
    COMPLETION,
    FEED,
    NEXT_BYTES,
    FORCED_BYTES,
    FORCED_SPECIAL,
    SETTLED,
    EXPLORE,
    LOAD,
) = range(15)

_FIRST_TURN = 2_000_000  # It doubles with each try, so all tries cost at most twice the last.
_HEADROOM = 500  # entries, about what one text adds
_WAIT_MICROSECONDS = 1_000  # between looks at the thread's meter
_WORK_PER_MICROSECOND = 1_000


@kernel
def write_row(a: Arena, mask: int, target: int, words: int) -> int:
    borrow(target, 4 * words)
    write_mask(a, mask, Int32s(target), words)
    end_borrow(target, 4 * words)
    return True


@kernel
def after_text(a: Arena, state: int, data: int, length: int) -> int:
    """No space is dropped from the bytes."""
    if a.states[state].drops_space:
        state = after_bytes(a, state, data, 0)
    return after_bytes(a, state, data, length) if length > 0 else state


@kernel
def make_headroom(a: Arena) -> None:
    """Grow the largest containers now, or the first steps would each have to copy one."""
    widen_vector(Header(a.exprs.address), _HEADROOM, a.exprs[0].footprint)
    widen_vector(Header(a.members.address), 2 * _HEADROOM, 4)
    widen_vector(Header(a.patches.address), 4 * _HEADROOM, 4)
    widen_vector(Header(a.states.address), _HEADROOM // 2, a.states[0].footprint)
    widen_vector(Header(a.heads.address), _HEADROOM // 2, a.heads[0].footprint)
    widen_vector(Header(a.goals.address), _HEADROOM // 2, a.goals[0].footprint)
    widen_map(a.interned, _HEADROOM)
    widen_map(a.derivatives, _HEADROOM)
    widen_map(a.memo, _HEADROOM)
    widen_map(a.advances, _HEADROOM // 2)
    begin_mask(a)


@kernel
def load_grammar(a: Arena, code: int, blob: int, token_sets: int) -> int:
    """The start state, or the negated status of `load_ir`."""
    verdict = load_ir(a, code, blob, token_sets)
    if verdict == LOADED and a.token_trie.lacks_byte_tokens and cost_of(a, a.start) == IMPOSSIBLE:
        verdict = EMPTY_LANGUAGE
    if verdict == LOADED and token_sets != 0:
        make_headroom(a)
    return a.start if verdict == LOADED else -verdict


@kernel
def perform_rare(a: Arena, task: int, state: int, option: int, data: int, size: int) -> int:
    if task == ADVANCE:
        return advance(a, state, data)
    if task == BINDS:
        return removes_tokens(a, state, option)
    if task == COST:
        cost = cost_within(a, state, option)
        return MISSING if cost == IMPOSSIBLE else cost
    if task == SHORTEN:
        minimize_completion(a)
        return 0
    if task == COMPLETION:
        return list_completion(a, state, Int32s(data), size)
    if task == FEED:
        return after_text(a, state, data, size)
    if task == NEXT_BYTES:
        return list_next(a, state, Bytes(data), BYTE_VALUES)
    if task == FORCED_BYTES:
        return list_forced(a, state, data, size, option != 0)
    if task == FORCED_SPECIAL:
        return only_special(a, state)
    if task == SETTLED:
        return settled_prefix(a, state, Bytes(data), size)
    if task == EXPLORE:
        return explore(a, option)
    return load_grammar(a, state, data, option)


@catching
def perform(a: Arena, task: int, state: int, option: int, data: int, size: int) -> int:
    if task == FILL:
        return write_row(a, mask_within(a, state, option), data, size)
    if task == ACCEPT:
        return advance_within(a, state, data, option)
    if task == CAN_STOP:
        return a.states[state].accepting
    return perform_rare(a, task, state, option, data, size)


@kernel
def recover(a: Arena) -> None:
    """Empty the scratch space of a search that was stopped. All that it interned is whole."""
    if a.row_is_open:
        discard_row(a)
    a.stack.size = 0
    a.endings.size = 0
    a.probes.size = 0
    a.specials.size = 0
    a.forgets_text = False
    a.spells_name = False
    clear_agenda(a)
    retract_assumptions(a, 0)
    clear(a.probed)
    abandon_summaries(a)
    reset_builder(a)


@kernel
def weigh(a: Arena) -> None:
    a.weighed_at = a.work
    a.weighed_bytes = a.footprint
    a.charged_bytes = a.weighed_bytes
    is_full = a.table_cache.bytes_held > TABLE_CACHE_BYTES
    a.grown |= a.weighed_bytes > a.report_above or is_full != a.saw_full_cache
    a.saw_full_cache = is_full


@kernel
def wait_for_arena(a: Arena) -> bool:
    """Take the lock, unless the thread's meter is cancelled or its patience runs out."""
    meter, waited, in_turnstile, locked = thread_meter(), 0, False, False
    atomic_add(a.waiting.address, 1)
    while not locked:
        wait = min(patience_of(meter) // _WORK_PER_MICROSECOND - waited, _WAIT_MICROSECONDS)
        if acquire_within(a.lock if in_turnstile else a.turnstile, max(wait, 0), False):
            locked, in_turnstile = in_turnstile, True
        elif wait < _WAIT_MICROSECONDS:
            break
        else:
            waited += wait
    if in_turnstile:
        release(a.turnstile)
    atomic_add(a.waiting.address, -1)
    return locked


@kernel
def search(a: Arena, gil: int, task: int, state: int, option: int, data: int, size: int) -> int:
    """The task's result, or the reason why it was stopped. `gil` says whether that is held."""
    result, turn, locked = YIELDED, _FIRST_TURN, acquire(a.lock, False) != 0
    input_bytes = size if task == COMPLETION or task == LOAD else 0
    while result == YIELDED:
        if not locked and gil == WITH_GIL:
            gil = drop_gil()
        if not locked and not wait_for_arena(a):
            result = BUSY
            break
        start_meter(a, gil, turn, input_bytes)
        result = perform(a, task, state, option, data, size)
        if result == STOPPED:
            result = a.stop_reason
            recover(a)
        if a.work > a.weighed_at + CHECK_EVERY:
            weigh(a)
        gil, turn, locked = a.gil, 2 * turn, False
        release(a.lock)
    if gil > WITH_GIL:
        take_gil(gil)
    return result
