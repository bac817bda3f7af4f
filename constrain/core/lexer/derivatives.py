"""Derivatives: what remains of an expression after one byte (Brzozowski 1964).

They are cached by byte class, which builds a DFA lazily (Owens, Reppy and Turon 2009). A lookahead
stays in front of what remains, and is derived along with it until it succeeds or fails.

A special token is read as the bytes of its name, which only literals take. Such a byte is marked by
adding OF_NAME to it.
"""

from __future__ import annotations

from ..hash_tags import CONDITION, GUARDED, SPELLED
from ..meter import spend
from ..opcodes import UNBOUNDED
from ..records import (
    ALT,
    AND,
    ANYTHING,
    CAT,
    CLOSED,
    EMPTY,
    LAZY_LITERAL,
    LITERAL,
    LOOK,
    MULTIPLE,
    NOT,
    NOTHING,
    QUOTE,
    REPEAT,
    SET,
    Arena,
)
from ..toolchain.containers import (
    BYTE_VALUES,
    MISSING,
    class_of,
    get,
    has_byte,
    next_common,
    pair,
    put,
)
from ..toolchain.language import kernel
from ..toolchain.primitives import difference
from .expressions import (
    after_digit,
    byte_hash,
    hash_of,
    hashed_literal,
    left_of,
    make_and,
    make_cat,
    make_closed,
    make_group,
    make_look,
    make_not,
    make_repeat,
    right_of,
)
from .lazy_literals import derive_lazy_literal
from .quotes import derive_quote

OF_NAME = BYTE_VALUES
_CHARACTER_REST = 3  # bytes


@kernel
def derive(a: Arena, e: int, byte: int) -> int:
    """The result may match nothing although it is not NOTHING: ask `is_nonempty`."""
    old = a.exprs[e]
    if not has_byte(old.first, byte):
        return NOTHING
    if old.kind == SET:
        return EMPTY
    if old.one_first_byte:
        if old.sole_derivative == NOTHING:
            old.sole_derivative = compute_derivative(a, e, byte)
        return old.sole_derivative
    key = pair(e, class_of(old.class_starts, byte))
    found = get(a.derivatives, key)
    return found if found != MISSING else put(a.derivatives, key, compute_derivative(a, e, byte))


@kernel
def derive_marked(a: Arena, e: int, byte: int) -> int:
    """Like `derive`, for a byte that may be marked as one of a name."""
    if byte < OF_NAME:
        return derive(a, e, byte)
    old, plain = a.exprs[e], byte - OF_NAME
    if old.kind == LITERAL or (old.kind == SET and old.one_first_byte):
        return derive(a, e, plain)
    is_class = old.kind == SET or old.kind == NOT or old.kind == MULTIPLE or old.kind == QUOTE
    if is_class or not has_byte(old.first, plain):
        return NOTHING
    key = hash_of(a, SPELLED, e, plain)
    found = get(a.memo, key)
    if found != MISSING:
        return found
    if old.kind != AND:
        return put(a.memo, key, compute_derivative(a, e, byte))
    base = a.stack.size  # One member must spell it, and the others need only agree.
    for i in range(old.low, old.high):
        a.stack.push(derive_marked(a, a.members[i], byte))
    return put(a.memo, key, make_and(a, make_group(a, ALT, base), derive(a, e, plain)))


@kernel
def compute_derivative(a: Arena, e: int, byte: int) -> int:
    spend(a, 100)
    old, base = a.exprs[e], a.stack.size
    kind = old.kind
    if kind == LITERAL:
        key = difference(old.hash, byte_hash(a, old.low, old.high))
        return hashed_literal(a, old.low + 1, old.high, key)
    if kind == LAZY_LITERAL:
        return derive_lazy_literal(a, e)
    if kind == QUOTE:
        return derive_quote(a, e, byte)
    if kind == CAT:
        derive_chain(a, e, byte)
    elif kind == REPEAT:
        inner = derive_marked(a, old.left, byte)
        push_concat(a, inner, decrement_repeat(a, e, old.low))
        if old.low > 1 and a.exprs[old.left].may_end:  # Empty copies here can make up the count.
            passed = make_look(a, derive(a, end_condition(a, old.left), byte % OF_NAME))
            push_concat(a, make_cat(a, passed, inner), decrement_repeat(a, e, 0))
    elif kind == ALT or kind == AND:
        spend(a, 10 * (old.high - old.low))
        for i in range(old.low, old.high):
            rest = derive_marked(a, a.members[i], byte)
            if rest != NOTHING or kind == AND:
                a.stack.push(rest)
    elif kind == MULTIPLE:
        return after_digit(a, e, byte)
    else:
        inner = derive_marked(a, old.left, byte)
        if kind == NOT:
            return make_not(a, inner)
        return make_closed(a, inner) if kind == CLOSED else inner
    return make_group(a, AND if kind == AND else ALT, base)


@kernel
def decrement_repeat(a: Arena, repeat: int, low: int) -> int:
    old = a.exprs[repeat]
    high = old.high if old.high == UNBOUNDED else old.high - 1
    return make_repeat(a, old.left, max(low - 1, 0), high)


@kernel
def push_concat(a: Arena, left: int, right: int) -> None:
    """Distribute over a wide union, so that equal alternatives merge and each has its own table."""
    group = a.exprs[left]
    if group.kind == ALT and (group.counted or (group.wide and group.max_length > _CHARACTER_REST)):
        for i in range(group.low, group.high):
            a.stack.push(make_cat(a, a.members[i], right))
    elif left != NOTHING:
        a.stack.push(make_cat(a, left, right))


@kernel
def derive_chain(a: Arena, e: int, byte: int) -> None:
    passed = EMPTY  # the lookaheads of the parts that were skipped
    while e != EMPTY and passed != NOTHING:
        spend(a, 30)
        left, right = left_of(a, e), right_of(a, e)
        push_concat(a, make_cat(a, passed, derive_marked(a, left, byte)), right)
        if not a.exprs[left].may_end:
            break
        if a.exprs[left].has_lookahead:
            passed = make_cat(
                a, passed, make_look(a, derive(a, end_condition(a, left), byte % OF_NAME))
            )
        e = right


@kernel
def end_condition(a: Arena, e: int) -> int:
    """The expression that all the following text must match, for `e` to end here."""
    old, base = a.exprs[e], a.stack.size
    if not old.may_end:
        return NOTHING
    if not old.has_lookahead or (old.kind == REPEAT and old.low == 0):
        return ANYTHING
    if old.kind == LOOK:
        return old.left
    key = hash_of(a, CONDITION, e, 0)
    found = get(a.guard_memo, key)
    if found != MISSING:
        return found
    if old.kind == CAT:
        found = ANYTHING
        while e != EMPTY:
            found = make_and(a, found, end_condition(a, left_of(a, e)))
            e = right_of(a, e)
    elif old.kind == ALT:
        for i in range(old.low, old.high):
            a.stack.push(end_condition(a, a.members[i]))
        found = make_group(a, ALT, base)
    else:
        found = end_condition(a, old.left)
    return put(a.guard_memo, key, found)


@kernel
def next_first(a: Arena, e: int, byte: int) -> int:
    """The first byte from `byte` on that `e` may start with, or BYTE_VALUES."""
    return next_common(a.exprs[e].first, a.exprs[e].first, byte)


@kernel
def next_class(a: Arena, e: int, byte: int) -> int:
    """The start of the next byte class of `e` after `byte`."""
    return next_common(a.exprs[e].class_starts, a.exprs[e].class_starts, byte + 1)


@kernel
def under_guard(a: Arena, guard: int, body: int) -> int:
    """`body`, where the text from here on must match `guard`. The first byte mostly decides."""
    if guard == ANYTHING:
        return body
    key = hash_of(a, GUARDED, guard, body)
    found = get(a.guard_memo, key)
    if found != MISSING:
        return found
    always, never = True, True
    byte = next_first(a, body, 0)
    while byte < BYTE_VALUES:
        rest = derive(a, guard, byte)
        always, never = always and rest == ANYTHING, never and rest == NOTHING
        byte = next_first(a, body, next_class(a, guard, byte))
    if never or always:
        return put(a.guard_memo, key, NOTHING if never else body)
    return put(a.guard_memo, key, make_cat(a, make_look(a, guard), body))
