"""Drafts from a grammar: what it leaves open, and what the model chose in the same state before.

Forced bytes have several tokenisations, and a small model often takes an odd one. It takes the same
one each time, though, and so it does with its spacing and its favourite branches.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Hashable

from cachetools import LRUCache

from constrain.runtime.cursor import Cursor

from ..requests.tree import Node
from .acceptance import Proposal
from .guesses import Spacing, guesses
from .open_values import OpenValue
from .token_index import TokenIndex

_GRAMMARS = 32
_STATES = 4096
_HALF_LIFE = 64  # Choices in one state after which the older ones count half.
_TOP_CHOICES = 3
_FEW_WAYS = 8  # next bytes
_DOUBTS = 0.3, 1, 2  # Unseen choices that count against a habit: with one way on, a few, or many.
_HEAD, _TAIL = 32, 160  # The bytes of a text that its spacing is read from.

# By whether the model's earlier choices in this state agree with the guess, if it made any.
_GUESS_PRIORS = {True: 0.99, None: 0.95, False: 0.3}

_Guess = tuple[int, int, bool, float]  # A token, its rank, whether it is an ending, and its weight.


class _GrammarStats:
    """By state of one grammar: the tokens that the model chose, and the guesses made there."""

    def __init__(self) -> None:
        self.choices: LRUCache[Hashable, Counter[int]] = LRUCache(_STATES)
        self.guesses: LRUCache[Hashable, list[_Guess]] = LRUCache(_STATES)


class GrammarProposer:
    def __init__(self, token_index: TokenIndex) -> None:
        self._token_index = token_index
        # By arena, weakly. The keys within are plain numbers, so nothing here keeps one alive.
        self._stats: LRUCache[Hashable, _GrammarStats] = LRUCache(_GRAMMARS)
        self._last_head = b""  # Until a text shows its own spacing, it has that of the last one.

    def propose(
        self, node: Node, text: bytes, value: OpenValue | None, *, ending: bool = False
    ) -> list[Proposal]:
        """With `ending`, only tokens that end `value`, and their priors given that one does."""
        cursor, spell = node.matcher_set.cursor, self._token_index.vocabulary.token_bytes
        stats = self._stats_of(cursor)

        def is_wanted(token: int) -> bool:
            return not ending or value is None or value.is_ended_by(spell(token))

        # A habit says far less about what a value will be than about spelling and spacing.
        ways = len(cursor.next_bytes()) if value is not None and not ending else 1
        freedom = (ways > 1) + (ways > _FEW_WAYS)
        doubt = 0.1 if ending else _DOUBTS[freedom]
        proposals = []
        for level, key in enumerate(_keys(cursor, node.tokens(-1)[-1])):
            seen = stats.choices.get(key) or Counter()
            if counts := [pair for pair in seen.most_common() if is_wanted(pair[0])]:
                total = sum(count for _, count in counts)
                for token, count in counts[:_TOP_CHOICES]:
                    share = count / (total + doubt)
                    kind = "choice", level, freedom, min(total.bit_length(), 3), int(share * 8)
                    proposals.append(Proposal(token, kind, share))
                if total >= 4 or ending:
                    return proposals

        head = text[:_HEAD] if b'"' in text[:_HEAD] else self._last_head
        spacing = Spacing.of(head, text[-_TAIL:], in_string=bool(value and value.is_string))
        if (guessed := stats.guesses.get((cursor._state, spacing))) is None:
            guessed = stats.guesses[cursor._state, spacing] = self._guess(cursor, spacing)
        guessed = [guess for guess in guessed if is_wanted(guess[0])]
        chosen = {proposal.token for proposal in proposals}
        scale = 1 / (sum(each[3] for each in guessed if not each[1]) or 1) if ending else 1
        for token, rank, is_ending, weight in guessed:
            agrees = chosen == {token} if chosen else None
            prior = weight * scale * (0.02 if rank else _GUESS_PRIORS[agrees])
            prior *= 0.2 if is_ending and not ending else 1
            own: Hashable = "guess", rank, is_ending, round(weight * 4), agrees
            proposals.append(Proposal(token, own, prior))
        return proposals

    def learn(self, node: Node, before: int, token: int) -> None:
        cursor, head = node.matcher_set.cursor, node.sequence.detokenizer.data[:_HEAD]
        if b'"' in head:
            self._last_head = bytes(head)
        for key in _keys(cursor, before):
            counts = self._stats_of(cursor).choices.setdefault(key, Counter())
            if counts.total() >= _HALF_LIFE:
                counts -= {each: (count + 1) // 2 for each, count in counts.items()}
            counts[token] += 1

    def _stats_of(self, cursor: Cursor) -> _GrammarStats:
        arena = weakref.ref(cursor._arena)
        return self._stats.get(arena) or self._stats.setdefault(arena, _GrammarStats())

    def _guess(self, cursor: Cursor, spacing: Spacing) -> list[_Guess]:
        weights: dict[tuple[int, int, bool], float] = {}
        for data, weight, is_ending in guesses(cursor, spacing):
            for rank, token in enumerate(self._token_index.likely_first_tokens(data)):
                key = token, rank, is_ending
                weights[key] = weights.get(key, 0) + weight
        return [(*key, weight) for key, weight in weights.items()]


def _keys(cursor: Cursor, before: int) -> tuple[Hashable, Hashable]:
    """Two keys: the state with the previous token (more exact), and alone (more common)."""
    return (cursor._state, before), cursor._state
