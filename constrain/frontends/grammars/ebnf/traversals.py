"""Traversals of trees and rules. All are iterative, so no grammar is too deep for them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from . import tree
from .tree import CALL, CHOICE, REPEAT, SEQUENCE, Node, Rules

Item = TypeVar("Item", bound=Hashable)
Value = TypeVar("Value")


def fold(
    root: Item,
    inputs: Callable[[Item], Sequence[Item]],
    combine: Callable[[Item, list[Value]], Value],
    done: dict[Item, Value] | None = None,
) -> Value:
    """The value of `root`, from those of its inputs. Each is worked out once, into `done`."""
    done = {} if done is None else done
    if root in done:
        return done[root]
    path: list[tuple[Item, Iterator[Item], list[Value]]] = []
    item, waiting = root, iter(inputs(root))
    values: list[Value] = []
    while True:
        for one in waiting:
            if one in done:
                values.append(done[one])
            elif needed := inputs(one):
                path.append((item, waiting, values))
                item, waiting, values = one, iter(needed), []
                break
            else:
                done[one] = value = combine(one, [])
                values.append(value)
        else:
            done[item] = value = combine(item, values)
            if not path:
                return value
            item, waiting, values = path.pop()
            values.append(value)


def postorder(
    roots: Iterable[Item], successors: Callable[[Item], Iterable[Item]], seen: set[Item]
) -> list[Item]:
    """What `roots` reach outside `seen`, each after its successors unless they lead back to it."""
    order: list[Item] = []
    path: list[Item] = []
    branches: list[Iterator[Item]] = [iter(roots)]
    while branches:
        for item in branches[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                branches.append(iter(successors(item)))
                break
        else:
            branches.pop()
            if path:
                order.append(path.pop())
    return order


def calls_in(body: Node) -> list[Hashable]:
    """Each name once, from left to right."""
    names, seen, pending = [], set(), [body]
    while pending:
        node = pending.pop()
        if node.calls and node not in seen:
            seen.add(node)
            if node.kind is CALL:
                names.append(node.data)
            else:
                pending += node.parts[::-1]
    return names


def calls(body: Node, name: Hashable) -> bool:
    return bool(body.calls & tree.bit_of(name)) and name in calls_in(body)


def _calling_parts(node: Node) -> Sequence[Node]:
    return node.parts if node.calls else ()


def substituted(body: Node, replacement: Callable[[Hashable], Node | None]) -> Node:
    """`body`, with each call replaced where its rule's name has a `replacement`."""

    def combine(node: Node, parts: list[Node]) -> Node:
        if node.kind is CALL:
            return replacement(node.data) or node
        return tree.rebuilt(node, parts) if parts else node

    return fold(body, _calling_parts, combine)


def strong_components(
    starts: Iterable[Hashable], callees: dict[Hashable, list[Hashable]]
) -> list[list[Hashable]]:
    """Groups of mutually recursive rules (Kosaraju's algorithm), callees before callers."""
    order = postorder(starts, callees.__getitem__, set())
    callers: dict[Hashable, list[Hashable]] = {name: [] for name in order}
    for name in order:
        for callee in callees[name]:
            callers[callee].append(name)
    rank = {name: index for index, name in enumerate(order)}
    seen: set[Hashable] = set()
    groups = [postorder([name], callers.__getitem__, seen) for name in reversed(order)]
    return [sorted(group, key=rank.__getitem__) for group in reversed(groups) if group]


def inputs_of(rules: Rules) -> Callable[[Node], Sequence[Node]]:
    """A node's parts, or the body that it calls."""
    return lambda node: (rules[node.data],) if node.kind is CALL else node.parts


def least_fixpoint(
    roots: list[Node], needs: Callable[[Node], tuple[Sequence[Node], int]]
) -> set[Node]:
    """The nodes under `roots` that have a property, found in linear time despite recursion.

    `needs` gives a node's inputs, and how many of them must have the property for it to.
    """
    missing: dict[Node, int] = {}
    users: dict[Node, list[Node]] = {root: [] for root in roots}
    queue = list(users)
    for node in queue:
        inputs, missing[node] = needs(node)
        for one in inputs:
            if one not in users:
                users[one] = []
                queue.append(one)
            users[one].append(node)
    found = [node for node in queue if not missing[node]]
    for node in found:
        for user in users[node]:
            missing[user] -= 1
            if not missing[user]:
                found.append(user)
    return set(found)


def productive(roots: list[Node], rules: Rules, usable: Callable[[Node], bool] | None) -> set[Node]:
    """The nodes that derive some text of `usable` leaves alone.

    With None all leaves are, and the inside of a regular or nullable node may be left out.
    """

    def needs(node: Node) -> tuple[Sequence[Node], int]:
        if node.kind is CALL:
            return (rules[node.data],), 1
        if usable is None and (node.nullable or node.regular):
            return (), node is tree.NOTHING
        if node.kind is SEQUENCE:
            return node.parts, len(node.parts)
        if node.kind is CHOICE or node.kind is REPEAT:
            return node.parts, 0 if node.nullable else 1
        return (), 0 if usable is None or usable(node) else 1

    return least_fixpoint(roots, needs)
