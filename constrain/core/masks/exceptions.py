"""Finds the few tokens that a finite exception, such as a declared key or a seen value, affects."""

from __future__ import annotations

from ..lexer.derivatives import derive, next_first
from ..lexer.expressions import first_bytes_of_either, is_exclusion, left_of, right_of
from ..meter import spend
from ..opcodes import UNBOUNDED
from ..parser.earley import row_first_bytes, scan
from ..records import ALT, AND, CAT, EMPTY, NOTHING, REPEAT, UNKNOWN_TEXT, Arena, Trie
from ..toolchain.containers import MISSING
from ..toolchain.language import kernel
from .builder import recheck, recheck_if_allowed
from .byte_groups import INVALID_UTF8, group_of
from .trie import next_child


@kernel
def recheck_children(a: Arena, trie: Trie, node: int, expr: int, if_allowed: bool) -> None:
    child = next_child(trie, node, MISSING, a.exprs[expr].first)
    while child != MISSING:
        if if_allowed:
            recheck_if_allowed(a, trie, trie.nodes[child].begin, trie.nodes[child].end)
        else:
            recheck(a, trie, trie.nodes[child].begin, trie.nodes[child].end)
        child = next_child(trie, node, child, a.exprs[expr].first)


@kernel
def follow_set(a: Arena, goal: int, suffix: int) -> int:
    """An expression whose first bytes include all that may start `suffix` or follow the lexeme."""
    if not a.exprs[suffix].nullable:
        return suffix
    return first_bytes_of_either(a, suffix, row_first_bytes(a, scan(a, goal, UNKNOWN_TEXT, True)))


@kernel
def is_endless(a: Arena, expr: int) -> bool:
    """Whether it starts with a repeat that can always take one byte more."""
    own = a.exprs[left_of(a, expr)]
    if own.kind != AND:
        return own.kind == REPEAT and own.high == UNBOUNDED and a.exprs[own.left].witness == 1
    endless = own.infinite
    for i in range(own.low, own.high):
        endless = endless and (is_exclusion(a, a.members[i]) or is_endless(a, a.members[i]))
    return endless


@kernel
def is_loop(a: Arena, expr: int) -> bool:
    """Whether it is such a repeat and nothing more, but for exclusions."""
    own = a.exprs[expr]
    found = own.kind != CAT and is_endless(a, expr)
    for i in range(own.low, own.high if own.kind == AND else own.low):
        found = found and a.exprs[a.members[i]].kind != CAT
    return found


@kernel
def closing_groups(a: Arena, expr: int, suffix: int) -> int:
    """For a string's body, the byte groups that a token needs to get past it. Else 0."""
    after = right_of(a, expr) if right_of(a, expr) != EMPTY else suffix
    closer = a.exprs[after]
    if not closer.one_first_byte or closer.may_end or a.exprs[expr].has_lookahead:
        return 0
    if not is_loop(a, left_of(a, expr)):
        return 0
    return group_of(next_first(a, after, 0)) | INVALID_UTF8


@kernel
def recheck_near(
    a: Arena, trie: Trie, node: int, goal: int, expr: int, suffix: int, excluded: int
) -> None:
    """Recheck the tokens on which `expr` may differ from `expr` less the finite set `excluded`."""
    if a.exprs[excluded].kind == ALT:
        for i in range(a.exprs[excluded].low, a.exprs[excluded].high):
            recheck_near(a, trie, node, goal, expr, suffix, a.members[i])
        return
    if a.exprs[excluded].nullable and a.exprs[expr].nullable and trie.nodes[node].children != 0:
        recheck_children(a, trie, node, follow_set(a, goal, suffix), True)
    child = next_child(trie, node, MISSING, a.exprs[excluded].first)
    closing = closing_groups(a, expr, suffix) if child != MISSING and trie.groups.size != 0 else 0
    while child != MISSING:
        spend(a, 30)
        byte = trie.labels[child]
        inside = closing != 0 and (
            (trie.groups[trie.nodes[child].flat_index] | group_of(byte)) & closing == 0
        )
        rest = NOTHING if inside else derive(a, expr, byte)
        if rest != NOTHING:
            # Unless it is endless, the way round the exception may be longer than `slack`.
            if not a.exprs[rest].infinite or (a.exact_costs and not is_endless(a, rest)):
                recheck(a, trie, trie.nodes[child].begin, trie.nodes[child].own_end)
            if trie.nodes[child].children != 0:
                recheck_near(a, trie, child, goal, rest, suffix, derive(a, excluded, byte))
        child = next_child(trie, node, child, a.exprs[excluded].first)
