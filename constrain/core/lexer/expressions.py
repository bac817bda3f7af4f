"""Constructors of hash-consed regular expressions over bytes.

They normalise, which keeps the number of derivatives finite (Owens, Reppy and Turon 2009), and
compute first bytes and length bounds. A union or intersection takes its members from `a.stack`.
"""

from __future__ import annotations

from ..meter import spend
from ..opcodes import UNBOUNDED
from ..records import (
    ALT,
    AND,
    ANYTHING,
    CAT,
    CLOSED,
    EMPTY,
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
    MISSING,
    add_byte,
    add_bytes,
    add_edges,
    count_common,
    get,
    overwrite,
    pair,
    put,
)
from ..toolchain.language import SET_WORDS, Int64s, kernel
from ..toolchain.primitives import combine, mix

MAX_DEPTH = 1000
_FAR = 1 << 30  # Lower bounds and witnesses stop growing here.
_LONG_CHAIN = 64  # A longer chain is not copied in front of another, or sharing could explode.
_WIDE_SET = 8
_SHORT_REPEAT = 8
_FLAT_COUNT = 1 << 15  # The product of two smaller counts is a count.
_COMPARED_MEMBERS = 256
_CONTINUATION_WORD = 2  # of a byte set: the bytes 0x80 to 0xBF
_ZERO, _NINE = ord("0"), ord("9")


@kernel
def hash_of(a: Arena, tag: int, one: int, other: int) -> int:
    return mix(mix(mix(a.token_trie.seed, tag), one), other)


@kernel
def new_stamp(a: Arena) -> int:
    a.last_stamp = a.last_stamp % _FAR + 1
    return a.last_stamp


@kernel
def new_expr(a: Arena, kind: int, key: int) -> int:
    index = put(a.interned, key, a.exprs.add())
    new = a.exprs[index]
    new.kind = kind
    new.hash = key
    new.shape = key
    new.witness = UNBOUNDED
    new.max_length = UNBOUNDED
    return index


@kernel
def add_lengths(one: int, other: int) -> int:
    return UNBOUNDED if one == UNBOUNDED or other == UNBOUNDED else min(one + other, _FAR)


@kernel
def scale_length(length: int, times: int) -> int:
    if times == 0:
        return 0
    return UNBOUNDED if length == UNBOUNDED else min(length * times, _FAR)


@kernel
def inherit(a: Arena, e: int, part: int, leads: bool, depth: int) -> None:
    """Merge a part's flags into `e`, and its first bytes too if it can come first (`leads`)."""
    new, old = a.exprs[e], a.exprs[part]
    new.has_lookahead |= old.has_lookahead
    new.loops |= old.loops
    new.wide |= old.wide
    new.counted |= old.counted
    new.wide_count |= old.wide_count
    new.nested_counts |= old.nested_counts
    new.depth = min(max(new.depth, old.depth + depth), MAX_DEPTH + 1)
    if leads:
        add_bytes(new.first, old.first)
        add_bytes(new.class_starts, old.class_starts)


@kernel
def finish_expr(a: Arena, e: int, nullable: bool) -> int:
    new = a.exprs[e]
    new.nullable = nullable
    new.may_end |= nullable
    new.wide |= new.loops
    new.one_first_byte = count_common(new.first, new.first) == 1
    if nullable and not new.has_lookahead:
        new.witness = 0
    elif not new.may_end:
        new.min_length = max(new.min_length, 1)
    return e


@kernel
def make_constants(a: Arena) -> None:
    new_expr(a, ALT, hash_of(a, ALT, 0, 0))
    a.exprs[NOTHING].min_length = UNBOUNDED
    a.exprs[NOTHING].max_length = 0
    finish_expr(a, new_expr(a, LITERAL, 0), True)
    a.exprs[EMPTY].max_length = 0
    make_not(a, NOTHING)
    a.exprs[ANYTHING].infinite = True


@kernel
def make_set(a: Arena, members: Int64s) -> int:
    """`members` must lie outside the arena's expressions, which may move."""
    alphabet = a.token_trie.alphabet
    size = count_common(members, alphabet)
    if size == 0:
        return NOTHING
    key = a.token_trie.seed
    for i in range(SET_WORDS):
        key = mix(key, members[i] & alphabet[i])
    e = get(a.interned, key)
    if e != MISSING:
        return e
    e = new_expr(a, SET, key)
    new = a.exprs[e]
    for i in range(SET_WORDS):
        new.first[i] = members[i] & alphabet[i]
    add_edges(new.class_starts, new.first)
    new.witness = 1
    new.max_length = 1
    new.wide = size >= _WIDE_SET
    return finish_expr(a, e, False)


@kernel
def first_bytes_of_either(a: Arena, one: int, other: int) -> int:
    """An expression with the first bytes of both. It is far cheaper than their union."""
    ours, theirs = a.exprs[one].first, a.exprs[other].first
    common = count_common(ours, theirs)
    if common == count_common(theirs, theirs):
        return one
    if common == count_common(ours, ours):
        return other
    for i in range(SET_WORDS):
        a.scratch_set[i] = ours[i] | theirs[i]
    return make_set(a, a.scratch_set)


@kernel
def byte_hash(a: Arena, index: int, end: int) -> int:
    """A literal's hash is the sum of these, so that of its derivative takes one subtraction."""
    return mix(a.token_trie.seed, pair(end - index, a.blob[index]))


@kernel
def hashed_literal(a: Arena, begin: int, end: int, key: int) -> int:
    e = get(a.interned, key)
    if e != MISSING:
        return e
    e = new_expr(a, LITERAL, key)
    new, byte = a.exprs[e], a.blob[begin]
    new.low = begin
    new.high = end
    new.min_length = end - begin
    new.witness = end - begin
    new.max_length = end - begin
    new.one_first_byte = True
    add_byte(new.first, byte)
    add_byte(new.class_starts, byte)
    add_byte(new.class_starts, byte + 1)
    return e


@kernel
def make_literal(a: Arena, begin: int, end: int) -> int:
    """The literal `a.blob[begin:end]`."""
    key = 0
    for index in range(begin, end):
        key = combine(key, byte_hash(a, index, end))
    return hashed_literal(a, begin, end, key)


@kernel
def intern_cat(a: Arena, left: int, right: int) -> int:
    key = hash_of(a, CAT, a.exprs[left].hash, a.exprs[right].hash)
    e = get(a.interned, key)
    if e != MISSING:
        return e
    spend(a, 100)
    e = new_expr(a, CAT, key)
    new, one, other = a.exprs[e], a.exprs[left], a.exprs[right]
    new.left = left
    new.right = right
    inherit(a, e, left, True, 1)
    inherit(a, e, right, one.may_end, 0 if other.kind == CAT else 1)
    new.shape = hash_of(a, CAT, one.shape, other.shape)
    new.chain = min(other.chain + 1, _LONG_CHAIN)
    new.may_end = one.may_end and other.may_end
    new.min_length = add_lengths(one.min_length, other.min_length)
    new.witness = add_lengths(one.witness, other.witness)
    new.max_length = min(one.max_length + other.max_length, UNBOUNDED)
    new.infinite = (one.infinite or other.infinite) and new.witness != UNBOUNDED
    return finish_expr(a, e, one.nullable and other.nullable)


@kernel
def make_cat(a: Arena, left: int, right: int) -> int:
    if left == NOTHING or right == NOTHING:
        return NOTHING
    if left == EMPTY or right == EMPTY:
        return right if left == EMPTY else left
    one, other = a.exprs[left], a.exprs[right]
    if one.kind == CAT and one.chain < _LONG_CHAIN:
        return make_cat(a, one.left, make_cat(a, one.right, right))
    if one.kind == LOOK:
        second = other.left if other.kind == CAT else right
        if a.exprs[second].kind == LOOK:
            merged = make_look(a, make_and(a, one.left, a.exprs[second].left))
            return make_cat(a, merged, other.right if other.kind == CAT else EMPTY)
    return intern_cat(a, left, right)


@kernel
def left_of(a: Arena, e: int) -> int:
    return a.exprs[e].left if a.exprs[e].kind == CAT else e


@kernel
def right_of(a: Arena, e: int) -> int:
    return a.exprs[e].right if a.exprs[e].kind == CAT else EMPTY


@kernel
def covers(a: Arena, big: int, small: int) -> bool:
    one, other = a.exprs[big], a.exprs[small]
    if one.kind != REPEAT or big == small:
        return big == small or (one.kind == CAT and other.kind == CAT and includes(a, big, small))
    if other.kind == REPEAT and one.left == other.left:
        return one.low <= other.low and one.high >= other.high
    return one.left == small and one.low <= 1


@kernel
def includes(a: Arena, big: int, small: int) -> bool:
    """Whether `big` is `small` with wider ranges of counts, or with optional parts added."""
    one, other = a.exprs[big], a.exprs[small]
    if one.max_length < other.max_length or one.min_length > other.witness:
        return False
    if one.chain < other.chain or (other.first[1] & ~one.first[1]) != 0:
        return False
    while big != small:
        part = left_of(a, big)
        if covers(a, part, left_of(a, small)):
            small = right_of(a, small)
        elif big == EMPTY or not a.exprs[part].nullable or a.exprs[part].has_lookahead:
            return False
        big = right_of(a, big)
    return True


@kernel
def joined_counts(a: Arena, e: int, other: int) -> int:
    """wx{1,3}y | wx{4,6}y as wx{1,6}y. MISSING for two that are not of that form."""
    if left_of(a, e) == left_of(a, other):
        is_chain = a.exprs[e].kind == CAT and a.exprs[other].kind == CAT
        rest = joined_counts(a, right_of(a, e), right_of(a, other)) if is_chain else MISSING
        return intern_cat(a, left_of(a, e), rest) if rest != MISSING else MISSING
    one, two = a.exprs[left_of(a, e)], a.exprs[left_of(a, other)]
    if one.kind != REPEAT or two.kind != REPEAT or one.left != two.left or one.has_lookahead:
        return MISSING
    if right_of(a, e) != right_of(a, other) or max(one.low, two.low) > min(one.high, two.high) + 1:
        return MISSING
    both = make_repeat(a, one.left, min(one.low, two.low), max(one.high, two.high))
    return make_cat(a, both, right_of(a, e))


@kernel
def drop_dominated(a: Arena, begin: int) -> None:
    """Of alternatives that differ only in their counts, keep those that no other includes.

    Otherwise `(.{1,80}\\n?){1,20}` would have one for each way to cut the text so far into lines.
    """
    members = a.members
    if members.size - begin > _COMPARED_MEMBERS:
        return
    for i in range(members.size - 1, begin - 1, -1):
        own = a.exprs[members[i]]
        if not own.loops and not own.counted:
            continue
        spend(a, 15 * (members.size - begin))
        for j in range(begin, members.size):
            if i == j:
                continue
            if not includes(a, members[j], members[i]):
                both = (
                    joined_counts(a, members[i], members[j])
                    if j < i and own.nested_counts
                    else MISSING
                )
                if both == MISSING:
                    continue
                members[j] = both
            members[i] = members[members.size - 1]
            members.size -= 1
            break


@kernel
def shared_continuation(a: Arena, begin: int) -> int:
    """The rest of a character that alternatives with nested counts all start with, or MISSING."""
    if a.members.size < begin + 2:
        return MISSING
    start = left_of(a, a.members[begin])
    own = a.exprs[start]
    if own.first[_CONTINUATION_WORD] == 0 or own.may_end or own.loops or own.has_lookahead:
        return MISSING
    nested = False
    for i in range(begin, a.members.size):
        if left_of(a, a.members[i]) != start:
            return MISSING
        nested |= a.exprs[a.members[i]].nested_counts
    return start if nested else MISSING


@kernel
def flatten_members(a: Arena, kind: int, base: int) -> None:
    """Move the stack from `base` on to `members`, flattened and without repeats."""
    stamp = new_stamp(a)
    a.exprs[NOTHING if kind == ALT else ANYTHING].stamp = stamp
    for i in range(base, a.stack.size):
        given = a.exprs[a.stack[i]]
        nested = given.kind == kind
        for j in range(given.low if nested else 0, given.high if nested else 1):
            member = a.members[j] if nested else a.stack[i]
            if a.exprs[member].stamp != stamp:
                a.exprs[member].stamp = stamp
                a.members.push(member)
    a.stack.size = base


@kernel
def push_members(a: Arena, base: int, end: int, complements: bool) -> None:
    """Push the operands of the NOTs among `stack[base:end]`, or else its other members."""
    for i in range(base, end):
        given = a.exprs[a.stack[i]]
        nested = given.kind == AND
        for j in range(given.low if nested else 0, given.high if nested else 1):
            member = a.members[j] if nested else a.stack[i]
            if (a.exprs[member].kind == NOT and not is_exclusion(a, member)) == complements:
                a.stack.push(a.exprs[member].left if complements else member)


@kernel
def merge_complements(a: Arena, base: int) -> None:
    """Rewrite ~x & ~y as ~(x | y), or looping negative lookaheads would make sets of sets."""
    end = a.stack.size
    push_members(a, base, end, True)
    if a.stack.size - end < 2:
        a.stack.size = end
        return
    merged = make_not(a, make_group(a, ALT, end))
    a.stack.push(merged)
    push_members(a, base, end, False)
    for i in range(end, a.stack.size):
        a.stack[base + i - end] = a.stack[i]
    a.stack.size -= end - base


@kernel
def make_group(a: Arena, kind: int, base: int) -> int:
    """The ALT or AND of the stack from `base` on, which it pops."""
    if a.stack.size == base + 1:
        return a.stack.pop()
    if kind == AND:
        merge_complements(a, base)
    begin = a.members.size
    flatten_members(a, kind, base)
    spend(a, 40 + 20 * (a.members.size - begin))
    if kind == ALT:
        drop_dominated(a, begin)
        start = shared_continuation(a, begin)
        if start != MISSING:  # Each byte of it then takes one derivative, and not one for each.
            while a.members.size > begin:
                a.stack.push(right_of(a, a.members.pop()))
            return make_cat(a, start, make_group(a, ALT, base))
    absorbing = ANYTHING if kind == ALT else NOTHING
    e, total = MISSING, 0
    for i in range(begin, a.members.size):
        total = combine(total, mix(kind, a.exprs[a.members[i]].hash))
        if a.members[i] == absorbing or a.members.size == begin + 1:
            e = a.members[i]
    key = hash_of(a, kind, total, 0)
    if a.members.size == begin:
        e = NOTHING if kind == ALT else ANYTHING
    elif e == MISSING:
        e = get(a.interned, key)
    if e != MISSING:
        a.members.size = begin
        return e
    e = new_expr(a, kind, key)
    a.exprs[e].low = begin
    a.exprs[e].high = a.members.size
    return describe_alt(a, e) if kind == ALT else describe_and(a, e)


@kernel
def describe_alt(a: Arena, e: int) -> int:
    new, nullable, shape = a.exprs[e], False, 0
    new.min_length = UNBOUNDED
    new.max_length = 0
    for i in range(new.low, new.high):
        member = a.exprs[a.members[i]]
        inherit(a, e, a.members[i], True, 1)
        shape = combine(shape, mix(ALT, member.shape))
        nullable |= member.nullable
        new.may_end |= member.may_end
        new.infinite |= member.infinite
        new.min_length = min(new.min_length, member.min_length)
        new.witness = min(new.witness, member.witness)
        new.max_length = max(new.max_length, member.max_length)
    new.shape = shape
    return finish_expr(a, e, nullable)


@kernel
def describe_and(a: Arena, e: int) -> int:
    new, nullable, infinite, exclusions, quoted = a.exprs[e], True, False, 0, False
    add_bytes(new.first, a.token_trie.alphabet)
    for i in range(new.low, new.high):
        member = a.exprs[a.members[i]]
        inherit(a, e, a.members[i], False, 1)
        add_bytes(new.class_starts, member.class_starts)
        for word in range(SET_WORDS):
            new.first[word] &= member.first[word]
        nullable &= member.nullable
        infinite |= member.infinite
        quoted |= member.kind == QUOTE
        exclusions += is_exclusion(a, a.members[i])
        new.min_length = max(new.min_length, member.min_length)
        new.max_length = min(new.max_length, member.max_length)
    new.infinite = infinite and exclusions == new.high - new.low - 1
    if quoted:  # Few tokens fit a source, and no other grammar could use their table.
        new.wide = False
        new.loops = False
    if new.min_length > new.max_length or count_common(new.first, new.first) == 0:
        return overwrite(a.interned, new.hash, EMPTY if nullable else NOTHING)
    return finish_expr(a, e, nullable)


@kernel
def is_exclusion(a: Arena, e: int) -> bool:
    """Whether `e` is everything but a finite set."""
    return a.exprs[e].kind == NOT and a.exprs[a.exprs[e].left].max_length != UNBOUNDED


@kernel
def make_alt(a: Arena, one: int, other: int) -> int:
    if one == NOTHING or other == NOTHING or one == other:
        return other if one == NOTHING else one
    a.stack.push(one)
    a.stack.push(other)
    return make_group(a, ALT, a.stack.size - 2)


@kernel
def make_and(a: Arena, one: int, other: int) -> int:
    if one == ANYTHING or other == ANYTHING:
        return other if one == ANYTHING else one
    a.stack.push(one)
    a.stack.push(other)
    return make_group(a, AND, a.stack.size - 2)


@kernel
def make_unary(a: Arena, kind: int, left: int) -> int:
    """The NOT, LOOK or CLOSED of `head`."""
    key = hash_of(a, kind, a.exprs[left].hash, 0)
    e = get(a.interned, key)
    if e != MISSING:
        return e
    e = new_expr(a, kind, key)
    new, old = a.exprs[e], a.exprs[left]
    new.left = left
    inherit(a, e, left, kind != LOOK, 1)
    new.has_lookahead = kind == LOOK
    if kind == NOT:
        add_bytes(new.first, a.token_trie.alphabet)
        add_edges(new.class_starts, a.token_trie.alphabet)
        new.loops = old.max_length == UNBOUNDED or left == NOTHING
        return finish_expr(a, e, not old.nullable)
    if kind == LOOK:
        add_bytes(new.class_starts, old.class_starts)
        new.may_end = True
        new.max_length = 0
    else:
        new.min_length = old.min_length
        new.max_length = old.max_length
    return finish_expr(a, e, old.nullable)


@kernel
def make_not(a: Arena, e: int) -> int:
    return a.exprs[e].left if a.exprs[e].kind == NOT else make_unary(a, NOT, e)


@kernel
def make_look(a: Arena, rest: int) -> int:
    if rest == NOTHING or rest == ANYTHING:
        return NOTHING if rest == NOTHING else EMPTY
    return make_unary(a, LOOK, rest)


@kernel
def make_closed(a: Arena, e: int) -> int:
    old = a.exprs[e]
    if not old.has_lookahead:
        return e
    if old.kind == LOOK:
        return EMPTY if old.nullable else NOTHING
    if old.kind == CAT and a.exprs[old.left].kind == LOOK:
        return make_and(a, a.exprs[old.left].left, make_closed(a, old.right))
    return make_unary(a, CLOSED, e)


@kernel
def make_repeat(a: Arena, unit: int, low: int, high: int) -> int:
    old = a.exprs[unit]
    if low > high or (unit == NOTHING and low > 0):
        return NOTHING
    if high == 0 or unit == EMPTY or unit == NOTHING:
        return EMPTY
    free = old.nullable and not old.has_lookahead
    if high == 1 and (low == 1 or free):
        return unit
    if free:
        low = 0
        if old.kind == REPEAT and old.high == UNBOUNDED:
            return unit
    if old.kind == REPEAT and not old.has_lookahead and max(high, old.high) < _FLAT_COUNT:
        has_gaps = low != high and (low + 1) * old.low > low * old.high + 1
        if not has_gaps:  # (x{1,3}){2,5} is x{2,15}.
            return make_repeat(a, old.left, low * old.low, high * old.high)
    key = hash_of(a, REPEAT, old.hash, pair(low, high))
    e = get(a.interned, key)
    if e != MISSING:
        return e
    e = new_expr(a, REPEAT, key)
    new = a.exprs[e]
    new.left = unit
    new.low = low
    new.high = high
    inherit(a, e, unit, True, 1)
    new.shape = hash_of(a, REPEAT, old.shape, pair(low, min(high, a.token_trie.longest + 1)))
    new.loops |= high > _SHORT_REPEAT
    new.counted |= low > 1 or 1 < high < UNBOUNDED
    new.wide_count |= old.wide and (low > 1 or 1 < high < UNBOUNDED)
    new.nested_counts |= old.wide_count and high > 1
    new.may_end = old.may_end
    new.min_length = scale_length(old.min_length, low)
    new.witness = scale_length(old.witness, low)
    new.max_length = min(old.max_length * high, UNBOUNDED)
    new.infinite = old.infinite or (high == UNBOUNDED and 0 < old.witness < UNBOUNDED)
    return finish_expr(a, e, low == 0 or old.nullable)


@kernel
def make_multiple(a: Arena, remainder: int, divisor: int) -> int:
    key = hash_of(a, MULTIPLE, remainder, divisor)
    e = get(a.interned, key)
    if e != MISSING:
        return e
    e = new_expr(a, MULTIPLE, key)
    new = a.exprs[e]
    new.low = remainder
    new.high = divisor
    new.loops = True
    add_bytes(new.first, a.token_trie.alphabet)
    add_edges(new.class_starts, a.token_trie.alphabet)
    for byte in range(_ZERO, _NINE + 2):
        add_byte(new.class_starts, byte)
    # After k more digits the number lies in a range of 10**k, which must hold a multiple.
    span, gap = 1, -remainder % divisor
    while gap >= span:
        span, gap = span * 10, gap * 10 % divisor
        new.min_length += 1
    return finish_expr(a, e, remainder == 0)


@kernel
def after_digit(a: Arena, e: int, byte: int) -> int:
    old = a.exprs[e]
    if byte < _ZERO or byte > _NINE:
        return e
    return make_multiple(a, (old.low * 10 + byte - _ZERO) % old.high, old.high)
