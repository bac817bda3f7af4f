"""Stands in for a transformers tokenizer at a later start, as importing that takes over a second.

It has the same pipeline and template. For anything beyond plain texts and chats it loads the real
one, and from then on leaves everything to that, so a caller's changes to it count.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from constrain.frontends.chat.templates import TOKEN_VARIABLES, ChatTemplate

_FIELDS = ("chat_template", "all_special_tokens", "bos_token_id", "eos_token_id")
_METHODS = ("encode", "_encode_plus", "apply_chat_template", "get_chat_template")
_TEXT = " Héllo,  wörld!\n\t12 345"
_CHAT = [{"role": role, "content": _TEXT} for role in ("system", "user", "assistant", "user")]


class LightTokenizer:
    def __init__(self, note: dict[str, Any], load: Callable[[], Any]) -> None:
        from tokenizers import Tokenizer

        self._note, self._load, self._lock = note, load, threading.Lock()
        self._real: Any = None
        self.backend_tokenizer = Tokenizer.from_str(note["pipeline"])
        self.backend_tokenizer.no_truncation()
        self.backend_tokenizer.no_padding()
        self.added_tokens_decoder = self.backend_tokenizer.get_added_tokens_decoder()
        self.get_vocab = self.backend_tokenizer.get_vocab

    def real(self) -> Any:
        with self._lock:
            if self._real is None:
                self._real = self._load()
        return self._real

    def __getattr__(self, name: str) -> Any:
        if name not in _FIELDS and name not in TOKEN_VARIABLES:
            raise AttributeError(name)
        return self._note[name] if self._real is None else getattr(self._real, name)

    def __len__(self) -> int:
        return int(self.backend_tokenizer.get_vocab_size())

    def encode(self, text: str, **options: bool) -> Any:
        if self._real is not None:
            return self._real.encode(text, **options)
        self.backend_tokenizer.encode_special_tokens = options.get("split_special_tokens", False)
        adds = options.get("add_special_tokens", True)
        return self.backend_tokenizer.encode(text, add_special_tokens=adds).ids

    def apply_chat_template(self, messages: list[Any], *, tokenize: bool, **options: Any) -> Any:
        given = {name: value for name, value in options.items() if value is not None}
        is_plain = given.keys() <= {"add_generation_prompt", "enable_thinking"}
        if self._real is not None or tokenize or not is_plain or not all(map(_is_plain, messages)):
            return self.real().apply_chat_template(messages, tokenize=tokenize, **options)
        given.setdefault("add_generation_prompt", False)
        return ChatTemplate.of(self).render(messages, **given)


def note_for(tokenizer: Any) -> dict[str, Any] | None:
    """What a `LightTokenizer` needs. None unless it would do just what `tokenizer` does."""
    from transformers import PreTrainedTokenizerFast

    kind, template = type(tokenizer), tokenizer.chat_template
    if any(getattr(kind, name) is not getattr(PreTrainedTokenizerFast, name) for name in _METHODS):
        return None
    others = tokenizer.special_tokens_map.keys() - set(TOKEN_VARIABLES)
    if not isinstance(template, str | None) or any(name in (template or "") for name in others):
        return None
    note = {name: getattr(tokenizer, name) for name in (*_FIELDS, *TOKEN_VARIABLES)}
    note["pipeline"] = tokenizer.backend_tokenizer.to_str()
    return note if _samples(LightTokenizer(note, lambda: None)) == _samples(tokenizer) else None


def _is_plain(message: Any) -> bool:
    return message.keys() == {"role", "content"} and isinstance(message["content"], str)


def _samples(tokenizer: Any) -> list[Any]:
    text = _TEXT.join(["", *tokenizer.all_special_tokens[:3], ""])
    added = {
        token: (own.content, own.special) for token, own in tokenizer.added_tokens_decoder.items()
    }
    found = [len(tokenizer), added, tokenizer.encode(text, split_special_tokens=True)]
    found += [tokenizer.encode(text, add_special_tokens=adds) for adds in (True, False)]
    for chat in (_CHAT, _CHAT[1:], _CHAT[3:]) if tokenizer.chat_template else ():
        try:
            found.append(
                tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
            )
        except Exception as error:  # Some templates refuse a system message.
            found.append(repr(error.__cause__ or error))
    return found
