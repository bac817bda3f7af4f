"""A model's chat template, rendered in Jinja's sandbox as transformers renders it."""

from __future__ import annotations

import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ... import pickling
from ...errors import ConstraintError

PLACE = "chat template"
TOKEN_VARIABLES = ("bos_token", "eos_token", "pad_token", "unk_token")


class ChatTemplate(NamedTuple):
    """All that is needed of a tokenizer: the template's text, and its variables as JSON."""

    text: str
    variables: str

    @staticmethod
    def of(source: Any, template_kwargs: Mapping[str, Any] | None = None) -> ChatTemplate:
        """`source` is a tokenizer or processor, Jinja text, or a `ChatTemplate`."""
        if template_kwargs is not None and not isinstance(template_kwargs, Mapping):
            reason = f"expected a dict, not {type(template_kwargs).__name__}"
            raise ConstraintError(reason, place="template_kwargs", hint="write {name: value}")
        if isinstance(source, ChatTemplate):
            text, variables = source.text, json.loads(source.variables)
        elif isinstance(source, str):
            text, variables = _checked_text(source), {}
        else:
            tokenizer = (
                source if hasattr(source, "eos_token") else getattr(source, "tokenizer", None)
            )
            found = {name: getattr(tokenizer, name, None) for name in TOKEN_VARIABLES}
            text, variables = _text_of(source), {n: str(t) for n, t in found.items() if t}
        try:
            return ChatTemplate(text, json.dumps({**variables, **(template_kwargs or {})}))
        except (TypeError, ValueError) as error:
            raise ConstraintError(
                str(error), place="template_kwargs", hint="give values that JSON can hold"
            ) from None

    @property
    def eos_token(self) -> str:
        return str(json.loads(self.variables).get("eos_token") or "</s>")

    def render(
        self,
        conversation: Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None = None,
        *,
        add_generation_prompt: bool = True,
        **variables: Any,
    ) -> str:
        template = _compiled(self.text)
        given: dict[str, Any] = {"bos_token": "", "eos_token": self.eos_token, "documents": None}
        given |= json.loads(self.variables) | variables
        given |= {"messages": conversation, "tools": tools}
        try:
            return str(template.render(given, add_generation_prompt=add_generation_prompt))
        except Exception as error:  # A template is a program, so it can raise anything.
            raise ConstraintError(
                f"it fails with {type(error).__name__}: {error}",
                place=PLACE,
                hint="check the messages and template_kwargs",
            ) from error

    def __reduce__(self) -> Any:
        return pickling.by_fields(self)


def _checked_text(text: str) -> str:
    if "{{" not in text and "{%" not in text:
        raise ConstraintError(
            f"{text[:60]!r} is not Jinja text",
            place=PLACE,
            hint="pass the tokenizer or the template itself, not its name or path",
        )
    return text


def _text_of(tokenizer: Any) -> str:
    if hasattr(getattr(tokenizer, "tokenizer", None), "instruct_tokenizer"):
        return _mistral_template(str(tokenizer._tokenizer_path))
    text = getattr(tokenizer, "chat_template", None)
    if isinstance(text, Mapping):  # transformers picks "tool_use" when there are tools.
        text = text.get("tool_use") or text.get("default")
    if not isinstance(text, str) or not text:
        raise ConstraintError(
            f"this {type(tokenizer).__name__} has none",
            place=PLACE,
            hint="pass a chat model's tokenizer, or the template's Jinja text",
        )
    return text


@functools.lru_cache(maxsize=4)
def _mistral_template(path: str) -> str:
    """mistral-common's tokenizers render in Python, but that package can write the template."""
    sibling = Path(path).with_name("chat_template.jinja")
    if sibling.is_file():
        return sibling.read_text(encoding="utf-8")
    from mistral_common.integrations.chat_templates import chat_templates

    return str(chat_templates.convert_tokenizer_to_chat_template(path))


@functools.lru_cache(maxsize=16)
def _compiled(text: str) -> Any:
    import jinja2  # Only here, so that `import constrain` doesn't wait for it.

    try:
        return _environment().from_string(text)
    except jinja2.TemplateSyntaxError as error:
        raise ConstraintError(
            f"this is not valid Jinja ({error.message})", hint="correct it", line=error.lineno
        ).within(PLACE) from None
    except RecursionError:
        raise ConstraintError("it nests too deeply", place=PLACE, hint="flatten it") from None


@functools.cache
def _environment() -> Any:
    import jinja2.ext
    import jinja2.sandbox

    class Generation(jinja2.ext.Extension):
        """`{% generation %}` marks the text that a model is trained on, and changes nothing."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    def fail(message: str) -> None:
        raise jinja2.TemplateError(message)

    def to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)

    environment = jinja2.sandbox.SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
    )
    environment.filters.update(tojson=to_json, from_json=json.loads, fromjson=json.loads)
    environment.globals.update(
        raise_exception=fail, strftime_now=lambda form: datetime.datetime.now().strftime(form)
    )
    return environment
