"""A constraint compiled for one vocabulary, and the bounded caches behind `compile`.

A grammar's states live in an arena, and the token tables that grammars share in a `TableCache`.
Neither evicts: past its cap, new matchers get a new one, and the old one dies with its matchers.
The core says when an arena has grown, so the caps hold during a walk as well.
"""

from __future__ import annotations

import operator
import os
import threading
import weakref
from typing import TYPE_CHECKING, Any

import cachetools

from .. import pickling
from ..core.bindings.handles import Arena, EmptyLanguage, TableCache, TokenTrie, checked
from ..core.records import NO_BUDGET
from ..errors import ConstraintError
from ..vocabulary.vocabulary import Vocabulary
from .matcher import Matcher
from .meter import work_of
from .token_sets import TokenSets

if TYPE_CHECKING:
    from .constraint import Constraint

ARENA_BYTES = 64 << 20
CACHED_GRAMMARS = 256
CACHED_BYTES = 256 << 20
_REPORTED_GROWTH = 1 << 18  # bytes, or an eighth of the arena if that is more

_lock = threading.RLock()


class Grammar:
    """What `constraint.compile(vocabulary)` gives. Threads, requests and beams share one."""

    def __init__(self, constraint: Constraint, vocabulary: Vocabulary) -> None:
        self._constraint = constraint
        self._vocabulary = vocabulary
        self._store = _store_of(vocabulary)
        self._arena: Arena | None = self._load()
        self._tight_arena: Arena | None = None  # for budgets that the usual completion exceeds
        self._charged_bytes = self._size()  # Its size in the cache of grammars.

    @property
    def constraint(self) -> Constraint:
        return self._constraint

    @property
    def vocabulary(self) -> Vocabulary:
        return self._vocabulary

    def matcher(self, max_tokens: int | None = None) -> Matcher:
        """A matcher at the start of a text. With `max_tokens`, which counts the end token, every
        walk through its masks finishes within that many tokens."""
        self._store.make_room(self)
        if max_tokens is None:
            return Matcher(self, self._usual_arena(), NO_BUDGET)
        budget = min(operator.index(max_tokens), NO_BUDGET)
        return Matcher(self, self._arena_for(budget), budget)

    def precompute(self, *, seconds: float = 0.002) -> None:
        """Work out the likeliest masks now, for about so long, so that steps only copy them."""
        arena = self._usual_arena()
        checked(arena.core.explore_masks(arena.address, work_of(seconds)))
        self._store.make_room(self)

    def _usual_arena(self) -> Arena:
        arena = self._arena
        if arena is None:
            arena = self._arena = self._load()
        return arena

    def _arena_for(self, budget: int) -> Arena:
        """An arena whose start state has a completion that fits `budget`."""
        usual = self._usual_arena()
        if budget >= _enough_budget(usual, budget):
            return usual
        arena = self._tight_arena
        if arena is None:
            arena = self._load()
            checked(arena.core.shorten_completion(arena.address))
            self._tight_arena = arena
        self._store.make_room(self)
        if budget < (least := _enough_budget(arena, budget)):
            raise ConstraintError(
                f"max_tokens={budget} is too few to finish a text of this constraint",
                place="max_tokens",
                hint=f"max_tokens={least} is enough",
            )
        return arena

    def _note_growth(self, arena: Arena) -> bool:
        """Account for an arena of this grammar. True if its matchers must move to another."""
        self._store.make_room(self)
        if arena.growth > max(2 * ARENA_BYTES, arena.crowded_at):
            return True
        _watch(arena)
        return False

    def _drop_full_arenas(self) -> None:
        if self._arena is not None and self._arena.growth > ARENA_BYTES:
            self._arena = None
        if self._tight_arena is not None and self._tight_arena.growth > ARENA_BYTES:
            self._tight_arena = None

    def _size(self) -> int:
        """What the cache charges for it. The floor bounds the number of grammars as well."""
        arenas = filter(None, (self._arena, self._tight_arena))
        size = len(self._constraint._ir.code) + sum(arena.size for arena in arenas)
        return min(max(size, CACHED_BYTES // CACHED_GRAMMARS), CACHED_BYTES)

    def _load(self) -> Arena:
        ir = self._constraint._ir
        token_sets = list(map(self._store.token_sets.members, ir.specials))
        try:
            return _watch(Arena(self._store.table_cache, ir.code, ir.blob, token_sets))
        except EmptyLanguage:
            self._constraint.matches("")  # This raises, unless the vocabulary is to blame.
            raise ConstraintError(
                "the vocabulary can't spell any text of this constraint",
                hint="use a tokenizer with the characters that it needs",
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.by_call(compile_constraint, self._constraint, self._vocabulary)

    def __repr__(self) -> str:
        return f"<Grammar of {type(self._constraint).__name__} for {self._vocabulary!r}>"


class _Store:
    """All that is cached on one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        ends = vocabulary.eos_token_ids
        names = {token: name for token, name in vocabulary._names.items() if token not in ends}
        self.token_trie = TokenTrie(vocabulary.tokens, names, ends, vocabulary.drops_leading_space)
        self.token_sets = TokenSets(vocabulary)
        self.table_cache = TableCache(self.token_trie)
        self.recent: cachetools.LRUCache[Constraint, Grammar] = cachetools.LRUCache(
            CACHED_BYTES, getsizeof=operator.attrgetter("_charged_bytes")
        )
        self.living: weakref.WeakSet[Grammar] = weakref.WeakSet()

    def make_room(self, used: Grammar) -> None:
        """Charge the cache for what `used` has grown to, and evict what is past a cap."""
        with _lock:
            if self.table_cache.is_full:
                self.table_cache = TableCache(self.token_trie)
                for grammar in self.living:
                    grammar._arena = grammar._tight_arena = None
            used._drop_full_arenas()
            if (size := used._size()) != used._charged_bytes:
                used._charged_bytes = size
                if self.recent.get(used._constraint) is used:
                    del self.recent[used._constraint]  # An entry is measured only as it goes in.
                    self.recent[used._constraint] = used


def compile_constraint(constraint: Constraint, vocabulary: Vocabulary) -> Grammar:
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(
            f"compile takes a Vocabulary, not {type(vocabulary).__name__}; "
            "make one with Vocabulary.from_transformers(tokenizer)"
        )
    store = _store_of(vocabulary)
    with _lock:
        if (grammar := store.recent.get(constraint)) is not None:
            return grammar
    new = Grammar(constraint, vocabulary)
    with _lock:
        grammar = store.recent.setdefault(constraint, new)
        store.living.add(grammar)
    store.make_room(grammar)
    return grammar


def _watch(arena: Arena) -> Arena:
    size = arena.size
    arena.core.report_growth_above(arena.address, size + max(size // 8, _REPORTED_GROWTH))
    return arena


def _enough_budget(arena: Arena, wanted: int) -> int:
    """The least budget that fits the start's completion, or any that does up to `wanted`."""
    cost = checked(arena.core.tokens_to_finish(arena.address, arena.start, max(wanted, 0) - 1))
    if cost < 0:
        raise ConstraintError(
            "no way to finish this constraint with these tokens was found",
            hint="leave out max_tokens, or loosen the constraint",
        )
    return cost + 1


def _store_of(vocabulary: Vocabulary) -> _Store:
    """It is kept in the vocabulary itself, so that the two die together."""
    attributes = vars(vocabulary)
    if "_store" not in attributes:
        attributes.setdefault("_store", _Store(vocabulary))
    store: _Store = attributes["_store"]
    return store


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
