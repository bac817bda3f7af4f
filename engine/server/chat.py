"""One choice of /v1/chat/completions, whole or streamed."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

from .. import TokenLogprob
from .generation import Piece
from .logprobs import chat_entry
from .tool_calls import CallReader


class ChatChoice:
    def __init__(
        self, reader: CallReader | None, *, logprobs: bool, end_tokens: Container[int]
    ) -> None:
        self._reader = reader
        self._logprobs = logprobs
        self._end_tokens = end_tokens
        self._begun = False

    def whole(self, piece: Piece) -> dict[str, Any]:
        deltas = self._deltas(piece)
        content = "".join(delta.get("content", "") for delta in deltas)
        calls: list[dict[str, Any]] = []
        for call in (call for delta in deltas for call in delta.get("tool_calls", ())):
            if call.pop("index") == len(calls):
                calls.append(call)
            else:
                calls[-1]["function"]["arguments"] += call["function"]["arguments"]
        message: dict[str, Any] = {"role": "assistant", "content": content, "refusal": None}
        if calls:
            message |= {"content": content or None, "tool_calls": calls}
        return {
            "index": piece.index,
            "message": message,
            "logprobs": self._entries(piece.logprobs),
            "finish_reason": self._finish_reason(piece),
        }

    def chunks(self, piece: Piece) -> Iterator[dict[str, Any]]:
        blank = {"index": piece.index, "delta": {}, "logprobs": None, "finish_reason": None}
        if not self._begun:
            self._begun = True
            content = "" if self._reader is None else None
            yield blank | {"delta": {"role": "assistant", "content": content}}
        chunks = [blank | {"delta": delta} for delta in self._deltas(piece)]
        logprobs = self._entries(piece.logprobs)
        if logprobs and logprobs["content"]:  # The text of these tokens may still be held back.
            chunks[:1] = [(chunks[0] if chunks else blank) | {"logprobs": logprobs}]
        yield from chunks
        if piece.finish_reason is not None:
            yield blank | {"finish_reason": self._finish_reason(piece)}

    def _deltas(self, piece: Piece) -> list[dict[str, Any]]:
        if self._reader is None:
            return [{"content": piece.text}] if piece.text else []
        return list(self._reader.feed(piece.text, last=piece.finish_reason is not None))

    def _entries(self, tokens: list[TokenLogprob]) -> dict[str, Any] | None:
        if not self._logprobs:
            return None
        entries = [chat_entry(token) for token in tokens if token.token_id not in self._end_tokens]
        return {"content": entries, "refusal": None}

    def _finish_reason(self, piece: Piece) -> str | None:
        has_calls = self._reader is not None and self._reader.calls > 0
        return "tool_calls" if has_calls and piece.finish_reason == "stop" else piece.finish_reason
