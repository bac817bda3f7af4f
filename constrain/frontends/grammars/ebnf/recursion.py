"""Turns left and right recursion into loops, and inlines rules into their callers.

By Arden's rule (1961), `e: e a | b` is `b a*`. With both kinds at once,
`e: e "+" e | e "!" | "-" e | n` is `x ("+" x)*` where `x` is `"-"* n "!"*`, which also removes the
ambiguity of operators without precedence. Only self-embedding rules are left for the parser.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence

from . import tree
from .lexemes import Move, as_automaton
from .traversals import calls, calls_in, fold, strong_components, substituted
from .tree import CALL, CHOICE, EMPTY, NOTHING, REPEAT, SEQUENCE, Node, Rules

_FIRST, _LAST = 0, -1  # The ends of a sequence.
_LARGEST_SUBSTITUTE = 400
# In nodes. Where every rule calls many others, elimination would be quadratic.
_FREE_WORK = 10_000
_WORK_FOR_A_RULE = 40
_SMALL_GROUP = 24  # rules
_MAX_GROUP_MOVES = 200_000  # Over all the rules by which a group is entered.


def eliminate_recursion(rules: Rules, starts: Sequence[Hashable]) -> tuple[list[Node], Rules]:
    """The bodies of `starts`, and the rules that are still called."""
    callees = {name: calls_in(body) for name, body in rules.items()}
    groups = strong_components(starts, callees)
    entered = set(starts)
    for group in groups:
        members = set(group)
        entered.update(name for member in group for name in callees[member] if name not in members)

    bodies: Rules = {}
    regular: Rules = {}
    kept: set[Hashable] = set()
    for group in groups:
        own = {name: rules[name] for name in group}
        for name in group:
            if not regular.keys().isdisjoint(callees[name]):
                own[name] = substituted(own[name], regular.get)
        if len(group) > 1 or group[0] in callees[group[0]]:
            own = _as_automata(own, entered) or _eliminated(own, kept)
        any_regular = False
        for name in reversed(own):  # Elimination leaves calls of the group's later rules.
            bodies[name] = substituted(own[name], regular.get) if any_regular else own[name]
            if bodies[name].regular:
                regular[name], any_regular = bodies[name], True
    return _inlined(starts, bodies, kept)


def _eliminated(group: Rules, kept: set[Hashable]) -> Rules:
    """Substitute each rule into the later ones. A self-embedding one goes into `kept`."""
    solved: Rules = {}
    result: Rules = {}
    done: dict[Node, Node] = {}

    def inputs(node: Node) -> Sequence[Node]:
        if node.kind is CALL and node.data in solved:
            return (solved[node.data],)
        return node.parts if node.calls & wanted else ()

    # A large group's work is counted, and that count must not depend on hashes.
    work, wanted = 0, 0 if len(group) <= _SMALL_GROUP else -1
    for count, (name, body) in enumerate(group.items()):
        body = _as_loops(name, body)
        if can_afford := work <= _FREE_WORK + _WORK_FOR_A_RULE * count:
            done.clear()
            body = _as_loops(name, fold(body, inputs, _resolved, done))
            work += len(done) * (len(group) > _SMALL_GROUP)
        result[name] = body
        if not can_afford or body.size > _LARGEST_SUBSTITUTE or calls(body, name):
            kept.add(name)
        else:
            solved[name] = body
            wanted |= tree.bit_of(name)
    return result


def _resolved(node: Node, inputs: list[Node]) -> Node:
    if not inputs:
        return node
    return inputs[0] if node.kind is CALL else tree.rebuilt(node, inputs)


def _inlined(
    starts: Sequence[Hashable], bodies: Rules, kept: set[Hashable]
) -> tuple[list[Node], Rules]:
    called: list[Hashable] = []
    done: dict[Node, Node] = {}

    def inputs(node: Node) -> Sequence[Node]:
        if node.kind is not CALL:
            return node.parts if node.calls else ()
        if node.data in kept and not bodies[node.data].regular:
            called.append(node.data)
            return ()
        return (bodies[node.data],)

    roots = [fold(tree.call(start), inputs, _resolved, done) for start in starts]
    return roots, {name: fold(bodies[name], inputs, _resolved, done) for name in called}


def _as_loops(name: Hashable, body: Node) -> Node:
    bit = tree.bit_of(name)
    if not body.calls & bit:
        return body

    def peel(node: Node, end: int) -> tuple[Node, Node]:
        if not _is_at_end(node, name, end):
            return NOTHING, node
        parts = _peeled(node, (name,), end, bit)
        return parts.get(name, NOTHING), parts.get(None, NOTHING)

    after, rest = peel(body, _FIRST)
    infix, suffix = peel(after, _LAST)
    prefix, core = peel(rest, _LAST)
    if after is prefix is NOTHING:
        return body
    operand = tree.sequence(tree.repeat(prefix), core, tree.repeat(suffix))
    return tree.sequence(operand, tree.repeat(tree.sequence(infix, operand)))


def _is_at_end(body: Node, name: Hashable, end: int) -> bool:
    """Whether `_peeled` may find a call of `name`. This is far quicker than it."""
    bit, seen, pending = tree.bit_of(name), set(), [body]
    while pending:
        node = pending.pop()
        if node.calls & bit and node not in seen:
            seen.add(node)
            if node.kind is CALL and node.data == name:
                return True
            pending += (node.parts[end],) if node.kind is SEQUENCE else node.parts
    return False


def _peeled(body: Node, names: Container[Hashable], end: int, wanted: int = -1) -> Rules:
    """By each of `names`, what stands beside its calls at this end of `body`; by None, the rest.

    `wanted` has at least the bit of each name.
    """

    def inputs(node: Node) -> Sequence[Node]:
        if not node.calls & wanted or (node.kind is REPEAT and node.data[1] not in (1, 2)):
            return ()
        return (node.parts[end],) if node.kind is SEQUENCE else node.parts

    def combine(node: Node, found: list[Rules]) -> Rules:
        if node.kind is CALL and node.data in names:
            return {node.data: EMPTY}
        for parts in found:
            if len(parts) > (None in parts):
                break
        else:
            return {None: node}
        if node.kind is not CHOICE:
            found = [{name: _beside(part, node, end) for name, part in found[0].items()}]
        if node.kind is REPEAT and not node.data[0]:
            found.append({None: EMPTY})
        branches: dict[Hashable, list[Node]] = {}
        for parts in found:
            for name, part in parts.items():
                branches.setdefault(name, []).append(part)
        return {name: tree.choice(*options) for name, options in branches.items()}

    return fold(body, inputs, combine)


def _beside(part: Node, node: Node, end: int) -> Node:
    """The sequence or repeat `node`, with `part` in place of what stands at this end."""
    if node.kind is REPEAT:
        low, high = node.data
        rest: Sequence[Node] = [tree.repeat(node.parts[0], max(low - 1, 0), high - 1)]
    else:
        rest = node.parts[1:] if end == _FIRST else node.parts[:-1]
    return tree.sequence(part, *rest) if end == _FIRST else tree.sequence(*rest, part)


def _as_automata(group: Rules, entered: set[Hashable]) -> Rules | None:
    """The entered rules as terminals, if the group is left- or right-linear."""
    if len(group) == 1:
        return None
    entries = [name for name in group if name in entered]
    for end in (_LAST, _FIRST):
        moves = _moves(group, end)
        if moves is None or len(moves) * len(entries) > _MAX_GROUP_MOVES:
            continue
        automata: Rules = {}
        for name in entries:
            found = (
                as_automaton(moves, name, None) if end == _LAST else as_automaton(moves, None, name)
            )
            if found is None:
                return None
            automata[name] = found
        return automata
    return None


def _moves(group: Rules, end: int) -> list[Move] | None:
    moves: list[Move] = []
    for name, body in group.items():
        for other, label in _peeled(body, group, end).items():
            if not label.regular or label.guarded:
                return None
            moves.append((name, label, other) if end == _LAST else (other, label, name))
    return moves
