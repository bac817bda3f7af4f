"""Drafts the values of a JSON text from the prompt, which is where an extraction finds them.

An n-gram knows what followed before, but not where a value ends, and that is what lets a draft run
on through the next key. The words on either side of the place say much about it.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ..requests.generation import Generation
from ..requests.tree import Node
from .acceptance import Proposal
from .open_values import OpenValue
from .token_index import TokenIndex

_WINDOW = 1 << 16  # Bytes of the prompt.
_AHEAD = 24  # Bytes: only the first token of a continuation is used.
_LONG_VALUE = 4  # Words.
_PASSAGE, _CANDIDATES = 600, 3
_NUMBERS = re.compile(rb"(?<![\w.-])-?[0-9]+(?:\.[0-9]+)?")
_NAMES = re.compile(rb"(?<![\w-])[A-Z][\w-]+(?: [A-Z][\w-]+)*")
_WORDS = re.compile(rb"\w\w+")
_STARTS = {_NUMBERS: 0.9, _NAMES: 0.5, _WORDS: 0.8}  # That one of the candidates is right.
_FEW = 8  # A string with no more first bytes than this is a choice, whatever its case.

# The probability that a value ends, by what comes next where it was copied from.
_ENDS = {
    "word": 0.02,
    "joiner": 0.1,
    "stop": 0.92,
    "number": 0.95,
    "long": 0.15,
    "Name Name": 0.1,
    "Name word": 0.85,
    "word Name": 0.5,
    "word word": 0.55,
}


class _Prompt(NamedTuple):
    data: bytes
    folded: bytes
    passage: bytes
    """Its last paragraph, which is most often the text that it asks about."""
    passage_start: int


class CopyProposer:
    def __init__(self, token_index: TokenIndex) -> None:
        self._token_index = token_index
        self._prompts: weakref.WeakKeyDictionary[Generation, _Prompt] = weakref.WeakKeyDictionary()

    def start(self, node: Node, value: OpenValue, text: bytes) -> list[Proposal]:
        """For an empty value: what the passage offers that fits, and that `text` hasn't used."""
        cursor, passage = node.matcher_set.cursor, self._prompt(node).passage
        if not value.is_string:
            pattern, closer = _NUMBERS, b""
        elif len(cursor.next_bytes()) > _FEW:
            pattern, closer = _NAMES, b'"'
        else:
            pattern, closer = _WORDS, b'"'
        used = set(pattern.findall(text))
        fitting = [
            found
            for found in dict.fromkeys(pattern.findall(passage))
            if found not in used and cursor.feed(found + closer)
        ]
        if len(fitting) > _CANDIDATES:
            return []
        return [
            Proposal(
                token, ("start", pattern, len(fitting), not rank), _STARTS[pattern] / len(fitting)
            )
            for rank, found in enumerate(fitting)
            for token in self._token_index.likely_first_tokens(found)[:1]
        ]

    def follow(
        self, node: Node, value: OpenValue, endings: Callable[[], list[Proposal]]
    ) -> list[Proposal]:
        """The value's next token or its end, or nothing if it is not from the prompt."""
        prompt = self._prompt(node)
        exact = _find(prompt.data, value.data)
        end = _find(prompt.folded, value.data.lower())
        if end is None:
            return []
        if exact is not None and (exact > prompt.passage_start or end <= prompt.passage_start):
            end = exact
        source, rest = prompt.data[end - len(value.data) : end], prompt.data[end : end + _AHEAD]
        place = _place(value._replace(data=source), rest)
        if source != value.data == source.title():  # The model capitalises what it copies.
            rest = (source + rest).title()[len(source) :]
        proposals = [
            Proposal(token, ("copy", place, rank), (1 - _ENDS[place]) * (0.02 if rank else 0.93))
            for rank, token in enumerate(self._token_index.likely_first_tokens(rest))
        ]
        for token, _, prior in endings() if place != "word" else ():
            kind: Hashable = "end", place, round(prior * 2)
            proposals.append(Proposal(token, kind, _ENDS[place] * prior))
        return proposals

    def _prompt(self, node: Node) -> _Prompt:
        request = node.sequence.request
        if (prompt := self._prompts.get(request)) is None:
            pieces = map(self._token_index.vocabulary.token_bytes, request.prompt[-_WINDOW:])
            data = b"".join(pieces)[-_WINDOW:]
            passage = data.rstrip().rpartition(b"\n\n")[2][-_PASSAGE:]
            start = len(data.rstrip()) - len(passage)
            prompt = self._prompts[request] = _Prompt(data, data.lower(), passage, start)
        return prompt


def _find(text: bytes, value: bytes) -> int | None:
    """The end of the last place where `value` starts a word."""
    start = len(text)
    for _ in range(16):
        if (start := text.rfind(value, 0, start + len(value) - 1)) < 0:
            break
        if not text[start - 1 : start].isalnum():
            return start + len(value)
    return None


def _place(value: OpenValue, rest: bytes) -> str:
    if not value.is_string:
        return "word" if rest.removeprefix(b".")[:1].isdigit() else "number"
    if rest[:1].isalnum() or not rest[:1].isascii():
        return "word"
    if not rest.startswith(b" "):
        return "joiner" if rest[1:2].isalnum() and not rest.startswith(b"\n") else "stop"
    words = value.data.split()
    if len(words) > _LONG_VALUE or not words:
        return "long"
    return " ".join("word" if each[:1].islower() else "Name" for each in (words[-1], rest[1:]))
