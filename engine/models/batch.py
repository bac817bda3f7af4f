"""The layout of one forward pass: ragged segments packed into a single row of tokens.

Linear layers see the packed row. Attention sees buckets: segments of about the same size, padded
to one shape, each with the slots of its keys and a mask that is causal along the text and follows
the ancestors within a draft tree.
"""

from __future__ import annotations

import dataclasses

import numpy as np
import torch

from ..blocks import BlockTable
from ..transfer import upload

ROOT = -1

# Attention's work is counted in pairs of a query and a key.
_GATHER_WORK = 8  # Fetching a key costs as much as using it for this many queries.
_BUCKET_WORK = 4096  # What one more bucket costs in calls.
_MAX_BUCKET_KEYS = 1 << 16


@dataclasses.dataclass(slots=True)
class Segment:
    """One sequence's part of a pass: `count` tokens of its text from `table.length`, then drafts.

    Logits come back for the last `outputs` of those tokens, and then for every draft.
    """

    table: BlockTable
    text: list[int]
    count: int
    outputs: int
    drafts: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    """Each token with its parent: the index of an earlier draft, or ROOT for the text's end."""

    @property
    def queries(self) -> int:
        return self.count + len(self.drafts)

    @property
    def keys(self) -> int:
        return self.table.length + self.queries

    def tokens(self) -> list[int]:
        start = self.table.length
        return self.text[start : start + self.count] + [token for token, _ in self.drafts]

    def positions(self) -> np.ndarray:
        """Of every key. A draft stands one after its parent, whatever its slot."""
        positions = np.arange(self.keys)
        end = self.table.length + self.count
        for index, (_, parent) in enumerate(self.drafts):
            positions[end + index] = positions[end + parent] + 1
        return positions

    def visible(self) -> np.ndarray:
        """[queries, keys]"""
        visible = np.tri(self.queries, self.keys, self.table.length, dtype=bool)
        end = self.table.length + self.count
        for index, (_, parent) in enumerate(self.drafts):
            visible[self.count + index] = visible[self.count + parent]
            visible[self.count + index, end + index] = True
        return visible


class Bucket:
    """Segments padded to one shape. Padding repeats a segment's own first query and key, because
    a stranger's slot may hold NaN, which no mask removes."""

    def __init__(self, segments: list[Segment], starts: list[int], device: torch.device) -> None:
        self.size = len(segments)
        self.queries = max(segment.queries for segment in segments)
        self.keys = max(segment.keys for segment in segments)
        self.tokens = np.empty((self.size, self.queries), np.int64)  # Places in the packed row.
        slots = np.empty((self.size, self.keys), np.int64)
        self._visible = np.zeros((self.size, self.queries, self.keys), bool)
        self._segments = segments
        self._device = device
        self._masks: dict[tuple[int | None, int], torch.Tensor | None] = {}
        for row, (segment, start) in enumerate(zip(segments, starts, strict=True)):
            queries, keys = segment.queries, segment.keys
            self.tokens[row, :queries] = np.arange(start, start + queries)
            self.tokens[row, queries:] = start
            slots[row, :keys] = segment.table.slots(keys)
            slots[row, keys:] = slots[row, 0]
            self._visible[row, :queries, :keys] = segment.visible()
            self._visible[row, queries:, 0] = True
        self.query_index = upload(self.tokens.ravel(), device)  # [size * queries]
        self.key_slots = upload(slots.ravel(), device)  # [size * keys]

    def mask(self, window: int | None, group: int, dtype: torch.dtype) -> torch.Tensor | None:
        """[size, 1, queries * group, keys], to be added to the scores; None if all is visible."""
        if (window, group) not in self._masks:
            visible = self._visible
            if window is not None and window < self.keys:
                visible = visible.copy()
                for row, segment in enumerate(self._segments):
                    positions = segment.positions()
                    distance = positions[-segment.queries :, None] - positions
                    visible[row, : segment.queries, : segment.keys] &= distance < window
            mask = None
            if not visible.all():
                mask = torch.where(upload(visible, self._device, bool), 0.0, -torch.inf).to(dtype)
                mask = mask.repeat_interleave(group, dim=1).unsqueeze(1)
            self._masks[window, group] = mask
        return self._masks[window, group]


class PackedBatch:
    """The tensors of one pass."""

    def __init__(self, segments: list[Segment], device: torch.device) -> None:
        tokens: list[int] = []
        outputs: list[int] = []
        starts, positions, slots = [], [], []
        for segment in segments:
            starts.append(len(tokens))
            tokens += segment.tokens()
            outputs += range(starts[-1] + segment.count - segment.outputs, len(tokens))
            positions.append(segment.positions()[segment.table.length :])
            slots.append(segment.table.slots(segment.keys)[segment.table.length :])
        self.input_ids = upload([tokens], device)  # [1, tokens]
        self.position_ids = upload(np.concatenate(positions)[None], device)  # [1, tokens]
        self.slots = upload(np.concatenate(slots), device)  # [tokens]
        self.outputs = upload(outputs, device)  # [rows of logits]

        self.buckets = [
            Bucket([segments[i] for i in members], [starts[i] for i in members], device)
            for members in _group(segments)
        ]
        padded = np.concatenate([bucket.tokens.ravel() for bucket in self.buckets])
        self.unpad: torch.Tensor | None = None  # [tokens]: places among the buckets' outputs.
        if len(self.buckets) > 1 or len(padded) > len(tokens):
            self.unpad = upload(np.unique(padded, return_index=True)[1], device)


def _group(segments: list[Segment]) -> list[list[int]]:
    """Put segments together wherever padding costs less than another bucket would."""
    groups: list[list[int]] = []
    queries = keys = useful = 0
    for index in sorted(
        range(len(segments)), key=lambda i: (segments[i].queries, segments[i].keys)
    ):
        segment = segments[index]
        work = segment.keys * (segment.queries + _GATHER_WORK)
        queries, keys, useful = segment.queries, max(keys, segment.keys), useful + work
        all_keys = (len(groups[-1]) + 1) * keys if groups else 0
        waste = all_keys * (queries + _GATHER_WORK) - useful
        if groups and waste <= _BUCKET_WORK + useful // 8 and all_keys <= _MAX_BUCKET_KEYS:
            groups[-1].append(index)
        else:
            groups.append([index])
            keys, useful = segment.keys, work
    return [sorted(group) for group in groups]
