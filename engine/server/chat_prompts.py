"""A chat's prompt in the model's template, and what the model may write after that prompt."""

from __future__ import annotations

import logging
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cachetools

import constrain
from constrain.frontends.chat.derivation import derive
from constrain.frontends.chat.prompts import template_inputs
from constrain.frontends.chat.templates import ChatTemplate

from .conversation import Chat
from .errors import ApiError
from .protocol import ChatRequest
from .tokenization import require_room

if TYPE_CHECKING:
    from .. import Engine

# The thought's tokens for each `reasoning_effort`, where the template has no such variable.
EFFORT_TOKENS = {"none": 0, "minimal": 256, "low": 1024, "medium": 4096}

_ENDING_TOKENS = 32  # enough to hold the marker that opens or closes a thought
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChatPrompt:
    token_ids: list[int]
    reply: constrain.ChatReply
    """The reply with no tools and no format."""
    options: dict[str, Any]
    """Its arguments. They are equal for all prompts that leave the reply in the same state."""


class ChatPrompts:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._options: cachetools.LRUCache[tuple[constrain.ChatReply, bool], dict[str, Any]] = (
            cachetools.LRUCache(64)
        )
        self._lock = threading.Lock()

    def prepare(self, chat: Chat) -> ChatPrompt:
        """Runs on any thread."""
        engine, variables = self._engine, dict(chat.template_kwargs)
        if not engine.has_chat_template:
            raise ApiError("this model has no chat template; use /v1/completions", "messages")
        require_room(engine, chat)
        continues = bool(variables.pop("continue_final_message", False))
        variables.pop("add_generation_prompt", None)
        template = ChatTemplate.of(engine._input_processor.tokenizer, variables)
        native = not (cause := derive(template).cause)
        if chat.tools and not native:
            _log.warning("tools are described in plain messages: %s", cause)
        inputs = template_inputs(template, chat.messages, chat.tools, native_tools=native)
        token_ids = engine.encode(
            inputs["conversation"], tools=inputs["tools"], template_kwargs=chat.template_kwargs
        )
        ending = (engine.describe_token(token)[1] for token in token_ids[-_ENDING_TOKENS:])
        options: dict[str, Any] = {
            "tokenizer": template,
            "prompt": b"".join(ending).decode(errors="replace"),
            "continue_final_message": continues,
            "native_tools": native,
        }
        reply = constrain.ChatReply(**options)
        with self._lock:  # Or each prompt would have its tools and format compiled again.
            options = self._options.setdefault((reply, continues), options)
        return ChatPrompt(token_ids, reply, options)


def thought_limit(
    request: ChatRequest, prompt: ChatPrompt, max_tokens: int, *, must_answer: bool
) -> int | None:
    """In tokens. Where a format or a call must follow, it leaves them a quarter of `max_tokens`."""
    if not prompt.reply.may_reason:
        return None
    limit, effort = request.thinking_token_budget, request.reasoning_effort or ""
    template_decides = effort != "none" and "reasoning_effort" in prompt.options["tokenizer"].text
    if limit is None and not template_decides:
        limit = EFFORT_TOKENS.get(effort)
    if must_answer and (limit is None or limit >= max_tokens):
        share = max_tokens * 3 // 4
        low_bits = max(share.bit_length() - 3, 0)
        return share >> low_bits << low_bits  # Rounded, so that requests share a constraint.
    return None if limit is None or limit >= max_tokens else limit
