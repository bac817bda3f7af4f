"""A Python type as a schema, and a text as an instance of it, both by way of pydantic.

pydantic's schemas are looser than its validators in places. Those are tightened here, so that
what the schema allows is what `parse` can build.
"""

from __future__ import annotations

import functools
import math
import operator
import re
import sys
import types
import typing
from decimal import Decimal
from typing import Any

import pydantic
import typing_extensions
from pydantic.json_schema import GenerateJsonSchema

from ...errors import ConstraintError

Schema = dict[str, Any]

_FLOAT_DIGITS = 15  # pydantic reads a JSON fraction as a float, even for a Decimal.
_FINITE = {"exclusiveMinimum": -1e308, "exclusiveMaximum": 1e308}
_LISTED_KEYS = 1_000
_NATURAL = r"(?:0|[1-9]\d*)"
_REAL = rf"{_NATURAL}(?:\.\d+)?"
_HOST = r"(?:\w+(?::\w+)?@)?[a-z](?:-?[a-z\d])*(?:\.[a-z](?:-?[a-z\d])*)*(?::[1-5]?\d{1,4})?"
_PATH = r"(?:/[\w.~-]+)+(?:\?[\w.~=&-]*)?"


def schema_of(python_type: Any) -> Schema:
    if not _is_annotation(python_type):
        raise ConstraintError(
            f"expected a schema (a dict, a bool or JSON text) or a type, not {python_type!r:.60}"
        )
    try:
        return _adapter(python_type).json_schema(schema_generator=_Generator)
    except (pydantic.PydanticUserError, NameError, TypeError, RecursionError) as error:
        reason = str(error).partition("\n")[0].partition(" Set `arbitrary")[0]
        raise ConstraintError(
            f"pydantic can't describe {python_type!r:.80} ({reason}); use a type that it knows"
        ) from None


def instance_of(python_type: Any, text: str) -> Any:
    try:
        return _adapter(python_type).validate_json(text)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"/{step}" for step in first["loc"])
        raise ConstraintError(
            f"#{place}: the text fits the schema, but the type's own validation fails: "
            f"{first['msg']}"
        ) from error


def _is_annotation(value: Any) -> bool:
    modules = ("typing", "typing_extensions", "types")
    return isinstance(value, type) or type(value).__module__ in modules


def _adapter(python_type: Any) -> pydantic.TypeAdapter[Any]:
    if isinstance(python_type, type):  # Equal annotations may list their options in other orders.
        return _class_adapter(python_type)
    return pydantic.TypeAdapter(_supported(python_type, {}))


@functools.lru_cache(maxsize=256)
def _class_adapter(python_type: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(_supported(python_type, {}))


def _supported(annotation: Any, twins: dict[Any, Any]) -> Any:
    """Before Python 3.12, pydantic takes only the TypedDict of `typing_extensions`."""
    if sys.version_info >= (3, 12):
        return annotation
    if typing.is_typeddict(annotation):
        if annotation not in twins:
            make: Any = typing_extensions.TypedDict
            twin = twins[annotation] = make(annotation.__name__, {}, total=annotation.__total__)
            own_name = {annotation.__name__: annotation}
            hints = typing.get_type_hints(annotation, localns=own_name, include_extras=True)
            twin.__annotations__ = {name: _supported(hint, twins) for name, hint in hints.items()}
            twin.__required_keys__ = annotation.__required_keys__
            twin.__optional_keys__ = annotation.__optional_keys__
        return twins[annotation]
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    changed = tuple(_supported(part, twins) for part in parts)
    if all(map(operator.is_, parts, changed)):
        return annotation
    if origin is types.UnionType:
        return functools.reduce(operator.or_, changed)
    return origin[changed if len(changed) > 1 else changed[0]]


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = GenerateJsonSchema.ignored_warning_kinds | {"non-serializable-default"}

    def model_schema(self, schema: Any) -> Schema:
        found = super().model_schema(schema)
        return found if schema.get("root_model") else _closed(found)

    def dataclass_schema(self, schema: Any) -> Schema:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> Schema:
        return _closed(super().typed_dict_schema(schema))

    def dict_schema(self, schema: Any) -> Schema:
        found = super().dict_schema(schema)
        if "patternProperties" in found:
            found["additionalProperties"] = False
        elif "keys_schema" in schema:
            keys = self.generate_inner(schema["keys_schema"])
            if "$ref" in keys:
                keys = self.get_schema_from_definitions(keys["$ref"]) or {}
            if names := _key_names(keys):
                found["propertyNames"] = names
        return found

    def tagged_union_schema(self, schema: Any) -> Schema:
        found = super().tagged_union_schema(schema)
        if "discriminator" in found:  # The tag must be written even where it has a default.
            found["required"] = [found["discriminator"]["propertyName"]]
        return found

    def float_schema(self, schema: Any) -> Schema:
        found = super().float_schema(schema)
        # What lies very near an excluded bound would be rounded onto it.
        for excluded, included, inward in (
            ("exclusiveMinimum", "minimum", math.inf),
            ("exclusiveMaximum", "maximum", -math.inf),
        ):
            if excluded in found and included not in found:
                found[included] = math.nextafter(found[excluded], inward)
        return _FINITE | found if schema.get("allow_inf_nan") is False else found

    def decimal_schema(self, schema: Any) -> Schema:
        bounds = {
            k: float(schema[k]) for k in ("ge", "gt", "le", "lt", "multiple_of") if k in schema
        }
        number = self.float_schema({"type": "float", "allow_inf_nan": False, **bounds})
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        shapes: list[tuple[int | None, int | None]] = [(None, places)]  # digits before and after
        if digits is not None:
            fractions = range(digits + 1) if places is None else [min(places, digits)]
            shapes = [(digits - after, after) for after in fractions]
        if digits is not None or places is not None or "multiple_of" in schema:
            number["anyOf"] = [_decimal_number(*shape) for shape in shapes]
        if bounds not in ({}, {"ge": 0}, {"gt": 0}):
            return number
        sign = "-?" if not bounds else "(?=.*[1-9])" if "gt" in bounds else ""
        spellings = "|".join(_decimal_pattern(*shape) for shape in shapes)
        return {"anyOf": [number, {"type": "string", "pattern": f"^{sign}(?:{spellings})$"}]}

    def complex_schema(self, schema: Any) -> Schema:
        return {"type": "string", "pattern": f"^-?{_REAL}(?:j|[+-]{_REAL}j)?$"}

    def bytes_schema(self, schema: Any) -> Schema:
        found = super().bytes_schema(schema)
        if "maxLength" in found:  # It counts bytes.
            found["pattern"] = r"^[\x00-\x7f]*$"
        return found

    def datetime_schema(self, schema: Any) -> Schema:
        found = super().datetime_schema(schema)
        if schema.get("tz_constraint") == "naive" and "format" in found:
            found["format"] = "date-time-local"
        return found

    def url_schema(self, schema: Any) -> Schema:
        found, schemes = super().url_schema(schema), schema.get("allowed_schemes")
        if schemes and {"http", "https"} == set(schemes):
            return found
        web = {"format": found.pop("format")}
        return found | (_url(schemes) if schemes else {"anyOf": [web, _url(None)]})

    def multi_host_url_schema(self, schema: Any) -> Schema:
        return {"type": "string", **_url(schema.get("allowed_schemes"), needs_path=True)}


def _closed(schema: Schema) -> Schema:
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


def _url(schemes: list[str] | None, *, needs_path: bool = False) -> Schema:
    start = "|".join(re.escape(scheme) for scheme in schemes) if schemes else r"(?!file:)[a-z]+"
    if schemes == ["file"]:
        return {"pattern": f"^file://{_PATH}$"}
    return {"pattern": f"^(?:{start})://{_HOST}(?:{_PATH}{'' if needs_path else '|/?'})$"}


def _decimal_number(before: int | None, after: int | None) -> Schema:
    after = min(_FLOAT_DIGITS // 2 if after is None else after, _FLOAT_DIGITS)
    limit = 10 ** min(_FLOAT_DIGITS if before is None else before, _FLOAT_DIGITS - after)
    step = Decimal(1).scaleb(-after)
    return {"multipleOf": step, "exclusiveMinimum": -limit, "exclusiveMaximum": limit}


def _decimal_pattern(before: int | None, after: int | None) -> str:
    whole = _NATURAL if before is None else rf"(?:0|[1-9]\d{{0,{before - 1}}})" if before else "0"
    if after == 0:
        return whole
    fraction = rf"\.\d{{1,{after or ''}}}"
    return f"{whole}(?:{fraction})?" if before != 0 else rf"0(?=\.0*[1-9]){fraction}"


def _key_names(keys: Schema) -> Schema | None:
    """JSON's keys are strings. This spells the keys of a dict whose own are not."""
    listed = [keys["const"]] if "const" in keys else keys.get("enum")
    if listed or keys.get("type") == "boolean":
        options = listed or [False, True]
        return {"enum": [key if type(key) is str else str(key).lower() for key in options]}
    if keys.get("type") not in ("integer", "number"):
        return None
    bounds = {k: v for k, v in keys.items() if k.lower().endswith(("imum", "multipleof"))}
    if keys["type"] == "number" and not bounds:
        return {"pattern": f"^-?{_REAL}$"}
    low = bounds.get("minimum", bounds.get("exclusiveMinimum", -math.inf) + 1)
    high = bounds.get("maximum", bounds.get("exclusiveMaximum", math.inf) - 1)
    if keys["type"] == "integer" and "multipleOf" not in bounds:
        if high - low < _LISTED_KEYS:
            return {"enum": [str(key) for key in range(math.ceil(low), math.floor(high) + 1)]}
        patterns = {-math.inf: r"0|-?[1-9]\d*", 0: _NATURAL, 1: r"[1-9]\d*"}
        if high == math.inf and low in patterns:
            return {"pattern": f"^(?:{patterns[low]})$"}
    raise ConstraintError(
        "these bounds on a dict's numeric keys can't be enforced; use int, a positive int, "
        f"or a range of at most {_LISTED_KEYS:,}"
    )
