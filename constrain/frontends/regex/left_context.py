"""A Lark terminal's condition on the character before it: a leading `\\b`, `^` or lookbehind."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..characters import CharSet
from . import python_syntax, tree
from .caches import cached
from .refusals import within_limits
from .tree import NOTHING, Node

_MAY_LOOK_BACK = re.compile(r"\\[bBA]|(?<!\[)\^|\(\?<")


class LeftContext(NamedTuple):
    after: CharSet  # The characters that may stand before the terminal.
    at_start: bool  # Whether it may also begin the text.


@cached
def lark_left_context(pattern: str) -> LeftContext | None:
    if not _MAY_LOOK_BACK.search(pattern):  # Most patterns need no parse.
        return None
    with within_limits(pattern) as work:
        return split_left_context(python_syntax.read(pattern, 0, work, in_order=True))[0]


def split_left_context(node: Node) -> tuple[LeftContext | None, Node]:
    """The left context and the rest; or None and `node`, where one character doesn't decide."""
    if node.reach and node.kind is tree.CHOICE and not node.data:
        contexts, rests = zip(*map(split_left_context, node.parts), strict=True)
        if contexts[0] and len(set(contexts)) == 1:
            return contexts[0], tree.choice(*rests)
    elif node.reach and node.kind is tree.SEQUENCE:
        head, rest = node.parts[0], tree.sequence(*node.parts[1:])
        if head.shortest:
            context, head = split_left_context(head)
            return context, tree.sequence(head, rest)
        if head.kind is tree.CHOICE and rest.shortest:
            head = _side_of_boundary(head, tree.first(rest))
        if head.kind is tree.BEHIND and (members := head.parts[0]).kind is tree.CHARS:
            return LeftContext(
                (tree.others(members) if head.data else members).data, head.data
            ), rest
    return None, node


def _side_of_boundary(boundary: Node, first: Node) -> Node:
    """Of `\\b` or `\\B`, the lookbehind that is left when one of `first` comes next."""
    shapes = [[part.kind for part in branch.parts] for branch in boundary.parts]
    if shapes != [[tree.BEHIND, tree.AHEAD]] * 2:
        return boundary
    (behind, ahead), (other_behind, other_ahead) = (branch.parts for branch in boundary.parts)
    (members,) = ahead.parts
    if members.kind is not tree.CHARS or other_ahead is not tree.ahead(members, not ahead.data):
        return boundary
    inside = tree.common(first, members)
    if inside is not first and inside is not NOTHING:
        return boundary
    return behind if (inside is first) != ahead.data else other_behind
