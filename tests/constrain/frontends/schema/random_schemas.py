"""Random schemas over all keywords, and values small enough to meet their corners."""

import copy

NAMES = ["a", "b", "c", "ab", "x1"]
STRINGS = ["", "a", "b", "ab", "ba", "abc", "x1", "é😀", 'q"\n', "2024-02-29", "1.2.3.4"]
NUMBERS = [0, 1, 2, 3, 4, 6, 10, 15, -1, -4, 0.5, 1.5, -2.5, 0.25, 2.75]
PATTERNS = ["a", "^a", "b$", "^[ab]$", r"\d", "^.{2}$", "^(?!a)", "^(a|c)$"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
DRAFTS = [
    "http://json-schema.org/draft-04/schema#",
    "http://json-schema.org/draft-06/schema#",
    "http://json-schema.org/draft-07/schema#",
    *["https://json-schema.org/draft/2020-12/schema"] * 5,
]
_GROUPS = {
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "string": "minLength maxLength pattern format",
    "array": "items prefixItems minItems maxItems uniqueItems contains unevaluatedItems",
    "object": "properties properties required additionalProperties patternProperties propertyNames "
    "minProperties maxProperties dependentRequired dependentSchemas unevaluatedProperties",
}
_LOGIC = ["allOf", "anyOf", "oneOf", "not", "if", "$ref"]
_TAGS = ["a", "b", "ab", "", 0, 1, 2, 1.5, True, None]


def random_value(rng, kind=None, depth=2):
    kind = kind or rng.choice([*TYPES[:5], "number", "string", *TYPES[5:] * (depth > 0)])
    if kind == "array":
        own = rng.choice([None, None, "number", "string"])
        return [random_value(rng, own, depth - 1) for _ in range(rng.choice([0, 1, 1, 2, 2, 3, 4]))]
    if kind == "object":
        names = rng.sample(NAMES, rng.choice([0, 1, 1, 2, 2, 3, 4]))
        return {name: random_value(rng, None, depth - 1) for name in names}
    return rng.choice(
        {"null": [None], "boolean": [True, False], "string": STRINGS}.get(kind, NUMBERS)
    )


class RandomSchema:
    def __init__(self, rng, few_keywords=False):
        """With `few_keywords`, the same two of each group meet again and again."""
        self.rng = rng
        self.groups = {name: words.split() for name, words in _GROUPS.items()} | {"logic": _LOGIC}
        if few_keywords:
            self.groups = {name: rng.sample(words, 2) for name, words in self.groups.items()}
        self.uri = rng.choice(DRAFTS)
        self.old, self.draft4 = "draft-" in self.uri, "draft-04" in self.uri
        self.kind = rng.choice(["number", "string", "array", "array", "object", "object", "object"])
        self.in_definition = True
        definition = self.schema(self.kind, 2, inside=False)
        self.in_definition = False
        self.root = {"$schema": self.uri, **self.node(self.kind, 3, inside=False)}
        self.root["definitions"] = {"d": definition}
        if rng.random() < 0.7:
            self.root["type"] = self.kind

    def schema(self, kind, depth, inside):
        """`inside`: whether a reference from here has passed into a container."""
        if not self.draft4 and self.rng.random() < 0.08:
            return self.rng.random() < 0.6
        return self.node(kind, depth, inside)

    def member(self, depth):
        rng = self.rng
        if rng.random() < 0.4:
            return rng.choice([{"type": rng.choice(TYPES)}, {"enum": rng.sample(NUMBERS, 2)}])
        return self.schema(rng.choice(["number", "string", *_GROUPS]), depth - 1, inside=True)

    def node(self, kind, depth, inside):
        rng, schema = self.rng, {}
        keywords = self.groups[kind] if depth > 0 or kind in ("number", "string") else []
        for _ in range(rng.choice([1, 1, 2, 2, 3, 4])):
            chance = rng.random()
            if chance < 0.3 and depth > 0:
                schema |= self.logic(rng.choice(self.groups["logic"]), kind, depth, inside)
            elif chance < 0.85 and keywords:
                schema |= self.assertion(rng.choice(keywords), depth)
            elif chance < 0.94:
                schema["type"] = rng.choice([kind, rng.choice(TYPES), rng.sample(TYPES, 3)])
            elif chance < 0.98:
                schema["enum"] = [random_value(rng, rng.choice([kind, None])) for _ in range(4)]
            else:
                schema["const"] = random_value(rng, kind)
        if self.old and "prefixItems" in schema:
            schema["additionalItems"] = schema.get("items", {})
            schema["items"] = schema.pop("prefixItems")
        return schema

    def logic(self, keyword, kind, depth, inside):
        rng = self.rng
        parts = [self.schema(kind, depth - 1, inside) for _ in range(rng.choice([2, 2, 3]))]
        if keyword == "$ref":
            targets = ["#/definitions/d"] * (inside or not self.in_definition)
            targets += ["#"] * (inside and not self.in_definition)
            return {"$ref": rng.choice(targets)} if targets else {}
        if keyword == "if":
            return dict(zip(["if", *rng.sample(["then", "else"], 2)], parts, strict=False))
        return {keyword: parts[0] if keyword == "not" else parts}

    def assertion(self, keyword, depth):
        rng = self.rng
        names = rng.sample(NAMES, rng.choice([1, 2, 2, 3]))
        if keyword.startswith("exclusive") and self.draft4:
            return {keyword: True, keyword[9:].lower(): rng.choice(NUMBERS)}
        if keyword.lower().endswith("imum"):
            return {keyword: rng.choice(NUMBERS)}
        if keyword.startswith(("min", "max")):
            return {keyword: rng.randrange(4)}
        if keyword == "contains":
            counts = rng.sample(["minContains", "maxContains"], rng.choice([0, 0, 1, 2]))
            return {keyword: self.member(depth), **{name: rng.randrange(3) for name in counts}}
        make = {
            "multipleOf": lambda: rng.choice([1, 2, 3, 10, 0.5, 0.25, 1.5]),
            "pattern": lambda: rng.choice(PATTERNS),
            "format": lambda: rng.choice(["date", "ipv4", "unknown"]),
            "uniqueItems": lambda: True,
            "required": lambda: names[:2],
            "prefixItems": lambda: [self.member(depth) for _ in names],
            "properties": lambda: {name: self.member(depth) for name in names},
            "patternProperties": lambda: {rng.choice(PATTERNS): self.member(depth) for _ in names},
            "propertyNames": lambda: self.schema("string", 1, inside=True),
            "dependentRequired": lambda: {names[0]: names[1:] or ["c"]},
            "dependentSchemas": lambda: {names[0]: self.schema("object", depth - 1, inside=False)},
        }.get(
            keyword, lambda: rng.choice([{"not": {}} if self.draft4 else False, self.member(depth)])
        )
        return {"dependencies" if self.old and keyword.startswith("dependent") else keyword: make()}


_ODDITIES = [
    *(None, True, -1, 0, 1.5, 10**30, 1e308, float("inf"), float("nan"), "", "#", "(", "\ud800"),
    *("#/definitions", "#nowhere", "urn:x", "//[", [], [[]], [None], {}, {"$ref": "#"}, {"a": 1}),
]
_ODD_KEYS = [*" ".join(_GROUPS.values()).split(), *_LOGIC, "type", "enum", "const", "$id", "id"]
_ODD_KEYS += ["$anchor", "$dynamicRef", "$dynamicAnchor", "$schema", "dependencies", "then"]


def tagged_conditions(rng):
    """Many conditions on one key's value."""

    def listed():
        test = {"enum": rng.sample(_TAGS, rng.choice([1, 1, 2, 4]))}
        return rng.choice([test, test, {"not": test}, {"anyOf": [test, {"minimum": 2}]}])

    def rule():
        test = {"properties": {"a": listed()}, **rng.choice([{}, {"required": ["a"]}])}
        name = rng.choice(NAMES)
        outcomes = [{"required": [name]}, {"properties": {name: listed()}}, {"maxProperties": 2}]
        words = rng.choice([["then"], ["then"], ["then"], ["else"], ["then", "else"]])
        return {"if": test, **{word: rng.choice(outcomes) for word in words}}

    properties = {name: rng.choice([{}, {}, listed()]) for name in rng.sample(NAMES, 3)}
    return {"type": "object", "properties": properties, "allOf": [rule() for _ in range(6)]}


def tagged_value(rng):
    return {name: rng.choice([*_TAGS, "x1", 3]) for name in rng.sample(NAMES, rng.randrange(5))}


def scarce_schema(rng, depth=2):
    """A schema with few values, so that `uniqueItems` and distinct keys run out of them."""

    def inner():
        return scarce_schema(rng, rng.randrange(depth))

    def some(**makers):
        return {keyword: make() for keyword, make in makers.items() if rng.random() < 0.3}

    def count():
        return rng.randrange(4)

    def keys():
        return {"pattern": rng.choice(["^[ab]$", "^[a-c]$", "^a?$"])}

    if not depth:
        return rng.choice(
            [
                {"type": rng.choice(["boolean", "null", ["boolean", "null"]])},
                {"enum": rng.sample([0, 1, 2, 1.5, "a", "ab", True, [], {}, [1], {"a": 1}], 3)},
                {"type": "integer", "minimum": -1, "maximum": rng.randrange(3)},
                {"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 0.5},
                {"type": "string", **keys()},
            ]
        )
    if rng.random() < 0.35:
        schema = {"type": "object", "propertyNames": keys(), "additionalProperties": inner()}
        return schema | some(
            properties=lambda: {"a": inner()},
            required=lambda: [rng.choice("ab")],
            minProperties=count,
            maxProperties=count,
            **{"not": lambda: {"additionalProperties": inner()}},
        )
    item = inner()
    schema = {"type": "array", "items": item, "uniqueItems": True}
    return schema | some(
        prefixItems=lambda: [rng.choice([item, inner()]) for _ in range(rng.choice([1, 2]))],
        contains=lambda: rng.choice([item, scarce_schema(rng, 0)]),
        minItems=count,
        maxItems=count,
        minContains=count,
        maxContains=count,
    )


def scarce_value(rng, schema):
    """A value of the schema's shape, which may well break its counts or repeat an item."""
    kind = schema.get("type")
    if kind == "array":
        parts = [*schema.get("prefixItems", []), *[schema["items"]] * 4]
        return [scarce_value(rng, part) for part in parts[: rng.randrange(5)]]
    if kind == "object":
        parts = dict.fromkeys("abc", schema["additionalProperties"]) | schema.get("properties", {})
        return {key: scarce_value(rng, parts[key]) for key in rng.sample("abc", rng.randrange(4))}
    choices = {"integer": [-1, 0, 1, 2], "number": [0, 0.5, 1], "string": ["", "a", "b", "c"]}
    return rng.choice(schema.get("enum") or choices.get(str(kind), [True, False, None]))


def random_case(kind, rng):
    """A schema, and a function that draws values for it."""
    if kind == "tagged":
        return tagged_conditions(rng), lambda: tagged_value(rng)
    if kind == "scarce":
        schema = scarce_schema(rng, rng.choice([1, 2, 2, 3]))
        return schema, lambda: scarce_value(rng, schema)
    made = RandomSchema(rng, few_keywords=kind == "few")
    return made.root, lambda: random_value(rng, made.kind if rng.random() < 0.9 else None)


def damaged(rng, schema):
    """A copy in which a few values are replaced, or added, by something out of place."""
    schema = copy.deepcopy(schema)
    if rng.random() < 0.5:
        del schema["$schema"]
    for _ in range(rng.choice([1, 1, 2, 4])):
        holder = schema
        while True:
            keys = list(holder) if isinstance(holder, dict) else list(range(len(holder)))
            inner = [key for key in keys if isinstance(holder[key], dict | list) and holder[key]]
            if not inner or rng.random() < 0.35:
                break
            holder = holder[rng.choice(inner)]
        add = isinstance(holder, dict) and rng.random() < 0.5
        holder[rng.choice(_ODD_KEYS if add else keys)] = copy.deepcopy(rng.choice(_ODDITIES))
    return schema
