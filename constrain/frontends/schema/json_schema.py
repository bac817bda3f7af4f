"""The `JsonSchema` constraint. Its identity is the schema's JSON text and its options."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import cachetools

from ... import pickling
from ...errors import ConstraintError
from ...ir.flatten import FlatIR
from ...ir.rules import Symbol
from ...runtime.constraint import Constraint
from ..collector import without_collections
from ..interning import LOCK
from . import documents, findings, reports
from .lowering import Source, bound_ir, lower
from .quotes import BOUNDARIES, Quotes, checked_source
from .spelling import WHITESPACE_STYLES

_LARGEST_CACHED = 1_000_000  # characters of text, and bytes of IR


@dataclasses.dataclass(frozen=True)
class _Identity:
    source: Source
    python_type: Any = dataclasses.field(compare=False)
    type_key: Any = dataclasses.field(hash=False)  # An annotation need not be hashable.

    __reduce__ = pickling.by_fields


# By class and identity, a constraint's attributes, as a server meets the same schemas again.
_built: cachetools.LRUCache[tuple[type, _Identity], dict[str, Any]] = cachetools.LRUCache(64)


class JsonSchema(Constraint):
    """The JSON texts that a schema allows. docs/json-schema.md has the keywords and spellings.

    `schema` is a dict, a bool, JSON text, or any Python type that pydantic knows. `registry` maps
    the URI of each other document that it refers to, to that document. A string of the format
    "quote" must be a span of `source`, which starts and ends at `boundaries`.

    `additional_properties=False` closes the objects that list keys and say nothing about others.
    `max_digits` caps the digits of a number. Both only remove texts.
    """

    _identity: _Identity

    def __init__(
        self,
        schema: Any,
        *,
        property_order: Literal["schema", "any"] = "schema",
        whitespace: Literal["flexible", "spaced", "compact"] = "flexible",
        registry: Mapping[str, Any] | None = None,
        source: str | None = None,
        boundaries: Literal["word", "character"] = "word",
        additional_properties: bool = True,
        max_digits: int | None = None,
    ) -> None:
        _check_caps(additional_properties, max_digits)
        _check_option("property_order", property_order, ("schema", "any"))
        _check_option("whitespace", whitespace, WHITESPACE_STYLES)
        _check_option("boundaries", boundaries, BOUNDARIES)
        quotes = None if source is None else Quotes(checked_source(source), boundaries)
        python_type = key = None
        if not isinstance(schema, Mapping | bool | str | bytes):
            from .python_types import key_of, schema_of

            python_type, schema = schema, schema_of(schema)
            key = key_of(python_type)
        given = Source(
            _text(schema),
            () if registry is None else _registry_texts(registry),
            property_order == "any",
            whitespace,
            python_type is not None,
            quotes,
            not additional_properties,
            max_digits,
        )
        self._build(_Identity(given, python_type, key))

    def _with_schema(self, schema: Any) -> JsonSchema:
        """With this one's options and Python type, but the texts of another schema."""
        twin, given = JsonSchema.__new__(JsonSchema), self._identity.source
        twin._build(dataclasses.replace(self._identity, source=given._replace(text=_text(schema))))
        return twin

    def _build(self, identity: _Identity) -> None:
        self._identity, given = identity, identity.source
        with LOCK:
            attributes = _built.get((type(self), identity))
        if attributes:
            vars(self).update(attributes)
            return
        super().__init__(identity)
        if max(given.size(), len(self._ir.code) + len(self._ir.blob)) <= _LARGEST_CACHED:
            with LOCK:
                _built[type(self), identity] = dict(vars(self))

    @property
    def schema(self) -> Any:
        """A fresh copy of the schema as a dict or bool; for a Python type, the one that is used."""
        return documents.read(self._identity.source.text)

    @property
    def annotations(self) -> list[tuple[str, str]]:
        """The JSON pointer of each part that doesn't do what it seems to, and why not.

        These are the keywords that constrain nothing, and the properties that can't be written.
        """
        source = self._identity.source
        return reports.ignored_keywords(source) + findings.narrowings(source)

    @property
    def open_objects(self) -> list[str]:
        """The JSON pointer of each object that `additional_properties=False` would close."""
        return findings.open_objects(self._identity.source)

    def _lower(self) -> Symbol:
        return lower(self._identity.source)

    def _flatten(self) -> FlatIR:
        with without_collections():
            return bound_ir(self._identity.source) or super()._flatten()

    def _emptiness_error(self) -> ConstraintError:
        return reports.emptiness_error(self._identity.source)

    def _value(self, text: str) -> Any:
        if self._identity.python_type is None:
            return documents.read_instance(text)
        from .python_types import instance_of

        return instance_of(self._identity.python_type, text)

    def __repr__(self) -> str:
        source, python_type = self._identity.source, self._identity.python_type
        shown = source.text if len(source.text) <= 200 else f"{source.text[:197]}..."
        arguments = [repr(shown) if python_type is None else repr(python_type)]
        arguments += ["property_order='any'"] * source.any_order
        arguments += [f"whitespace={source.whitespace!r}"] * (source.whitespace != "flexible")
        arguments += ["registry=..."] * bool(source.registry)
        arguments += ["source=..."] * bool(source.quotes)
        arguments += ["additional_properties=False"] * source.closed
        arguments += [f"max_digits={source.max_digits}"] * bool(source.max_digits)
        return f"JsonSchema({', '.join(arguments)})"


def _check_option(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ConstraintError(
            f"expected {' or '.join(map(repr, choices))}, not {value!r}",
            place=name,
            hint="pass one of those",
        )


def _check_caps(additional_properties: object, max_digits: object) -> None:
    if type(additional_properties) is not bool:
        raise ConstraintError(
            f"expected True or False, not {additional_properties!r:.40}",
            place="additional_properties",
            hint="pass one of those",
        )
    if max_digits is not None and (type(max_digits) is not int or max_digits < 1):
        raise ConstraintError(
            f"expected a whole number from 1 up, not {max_digits!r:.40}",
            place="max_digits",
            hint="pass one, or None for no cap",
        )


def _text(schema: Any) -> str:
    if isinstance(schema, str | bytes):
        schema = documents.read(schema)
    if not isinstance(schema, Mapping | bool):
        raise ConstraintError(
            "a schema is an object or a boolean", place="#", hint="wrap a value in {'const': ...}"
        )
    return documents.write(schema)


def _registry_texts(registry: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(registry, Mapping) or not all(isinstance(uri, str) for uri in registry):
        raise ConstraintError(
            "expected a dict from each document's URI to its schema",
            place="registry",
            hint="write {uri: schema}",
        )
    texts = []
    for uri in sorted(registry):
        try:  # A `referencing.Registry` is a mapping too, whose values have `contents`.
            document = getattr(registry[uri], "contents", registry[uri])
            texts.append((uri.removesuffix("#"), _text(document)))
        except ConstraintError as error:
            raise error.within(f"registry[{uri!r}]") from None
    return tuple(texts)
