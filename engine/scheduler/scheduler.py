"""Decides which sequences run in a pass, and how many of their tokens.

Requests take turns: each one's first sequence, in the order of arrival, then each one's second,
and so on. A sequence that needs blocks preempts those behind it, which recompute their tokens later
and so produce the same text. The first in line can always go on, because no text may be longer
than the whole cache.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ..requests.generation import Generation
from ..requests.request import PrefillSequence, Request, Sequence

Schedule = dict[Sequence, int]

_WIDE_REQUESTS = 4  # So many may run together, however many sequences they have.
_YOUNG_PASSES = 32  # For so long, wide requests slow down for a small one.
_LINGERING_PASSES = 4  # And for so long after it, as its client may have a next request ready.
_OVERTAKEN_REQUESTS = 256  # Of those that wait for seats.
_OVERTAKEN_PROMPTS = 8  # Of those that wait for the pass's tokens.


class Scheduler:
    def __init__(
        self, max_sequences: int, max_batch_tokens: int, *, in_chunks: bool, token_share: float
    ) -> None:
        self.running: dict[Request, None] = {}  # Both are sets, in the order of arrival.
        self.waiting: dict[Request, None] = {}
        self.preemptions = 0
        self.max_batch_tokens = max_batch_tokens
        self._max_sequences = max_sequences
        self._in_chunks = in_chunks
        self._few = max(round(0.25 / token_share), 1)  # They add a quarter to a pass's time.
        self._narrow_passes = 0

    def add(self, request: Request) -> None:
        self.waiting[request] = None

    def remove(self, request: Request) -> None:
        self.running.pop(request, None)
        self.waiting.pop(request, None)
        request.release()

    def schedule(self) -> Schedule:
        """The next pass's sequences, each with a number of tokens whose slots are reserved.

        The first prompt that doesn't fit takes half of the tokens that are left, and then all
        that the shorter ones behind it don't need.
        """
        schedule: Schedule = {}
        room, chunked, overtaken = self.max_batch_tokens, None, 0
        for sequence in self._queue():
            if len(schedule) == self._max_sequences or room <= 0 or overtaken > _OVERTAKEN_PROMPTS:
                break
            table, request = sequence.table, sequence.request
            is_new = not table.length
            if is_new and not request.runs_alone:
                table.reuse_prefix(sequence.tokens, sequence.reusable)
            count = sequence.uncomputed_tokens
            is_too_long = self._in_chunks and count > room
            must_wait = is_too_long and chunked is not None
            if must_wait or not self._make_room(sequence, schedule):
                if is_new:
                    table.release()
                overtaken += 1 if must_wait else _OVERTAKEN_PROMPTS + 1
                continue
            if is_too_long:
                chunked, count = sequence, -(-room // 2)
            if not request.forward_passes:
                request.cached_tokens = min(table.length, request.prompt_tokens)
            table.reserve(count)
            self._assign(sequence, count, schedule)
            room -= count
        if chunked is not None:
            count = min(schedule[chunked] + room, chunked.table.free_slots())
            chunked.table.extend(count)
            self._assign(chunked, count, schedule)
        for sequence in schedule:
            self.running[sequence.request] = self.waiting.pop(sequence.request, None)
        return schedule

    def _assign(self, sequence: Sequence, count: int, schedule: Schedule) -> None:
        schedule[sequence] = count
        if not sequence.request.runs_alone:
            # Before the pass, so that batch mates with this prefix needn't prefill it too.
            sequence.table.cache_full_blocks(sequence.tokens, sequence.table.length + count)

    def _queue(self) -> Iterator[Sequence]:
        running = [request for request in self.running if not request.sits_out]
        isolated = [request for request in running if request.runs_alone][:1]
        later, young = [], 0
        for request in isolated or itertools.chain(running, self._admitted(running)):
            ready = [sequence for sequence in request.sequences if not sequence.is_idle]
            yield from ready[:1]
            later.append(ready[1 : self._max_sequences])
            if request.forward_passes < _YOUNG_PASSES and (seats := _seats(request)) <= self._few:
                young += seats
        # A seat is not enough for a small request, if each of its passes carries a crowd.
        is_mixed = young and len(later) > 1
        self._narrow_passes = _LINGERING_PASSES if is_mixed else max(self._narrow_passes - 1, 0)
        turns = max(self._few, young) - 1 if self._narrow_passes else None
        for turn in itertools.islice(itertools.zip_longest(*later), turns):
            yield from filter(None, turn)

    def _admitted(self, running: list[Request]) -> Iterator[Request]:
        """In order while seats are free. Then, while some request has more than an equal share of
        them, those that want no more than that share."""
        seats = [_seats(request) for request in running]
        total, most, overtaken = sum(seats), max(seats, default=0), 0
        for request in self.waiting:
            wanted, share = _seats(request), self._max_sequences // (len(seats) + 1)
            if total >= self._max_sequences:
                if most <= share or overtaken == _OVERTAKEN_REQUESTS:
                    return
                if min(wanted, self._max_sequences // _WIDE_REQUESTS) > share:
                    overtaken += 1
                    continue
            seats.append(wanted)
            total, most = total + wanted, max(most, wanted)
            yield request

    def _make_room(self, sequence: Sequence, schedule: Schedule) -> bool:
        """Preempt until all its tokens fit, as a prefill that can't be finished is wasted."""
        victims = self._victims(sequence, schedule)
        while sequence.table.shortfall(sequence.uncomputed_tokens):
            victim = next(victims, None)
            if victim is None:
                return False
            victim.release()
            self.preemptions += 1
        return True

    def _victims(self, claimant: Sequence, schedule: Schedule) -> Iterator[Sequence]:
        """Those with a later turn, last first. Any other too, if the pass would be empty."""
        order = {request: number for number, request in enumerate(self.running)}
        turns = {
            sequence: (turn, number)
            for request, number in order.items()
            for turn, sequence in enumerate(request.sequences)
        }
        own = turns.get(claimant, (claimant.request.sequences.index(claimant), len(order)))
        for sequence in sorted(turns, key=turns.__getitem__, reverse=True):
            if schedule and turns[sequence] < own:
                return
            if sequence.table.blocks and sequence is not claimant and sequence not in schedule:
                yield sequence


def _seats(request: Request) -> int:
    """The sequences that it has, or is about to have."""
    if isinstance(request, Generation):
        if request.settings.beams:
            return request.settings.beams
        if isinstance(request.sequences[0], PrefillSequence):
            return request.settings.n
    return len(request.sequences)
