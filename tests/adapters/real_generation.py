"""The suite that each engine runs on SmolLM2.

An engine's test class derives from `RealGeneration`, and has a fixture `engine` whose value has
`processor(constraint, max_tokens)` and `complete(prompt, processor, max_tokens, temperature)`.
"""

import json
import re
from pathlib import Path

import jsonschema

from constrain import Choice, JsonSchema, Regex

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "minLength": 2, "maxLength": 20},
        "population": {"type": "integer", "minimum": 1000, "maximum": 40_000_000},
        "climate": {"enum": ["mild", "très froid"]},
    },
    "required": ["city", "population", "climate"],
    "additionalProperties": False,
}
BUDGET = 48


def chat(*turns):
    roles = ["user", "assistant"] * len(turns)
    said = "".join(f"<|im_start|>{r}\n{t}<|im_end|>\n" for r, t in zip(roles, turns, strict=False))
    return said + "<|im_start|>assistant\n"


def assert_valid(text):
    jsonschema.validate(json.loads(text), SCHEMA)


def documented(heading):
    """The first Python block under a heading of docs/engines.md."""
    page = (Path(__file__).parents[2] / "docs" / "engines.md").read_text()
    return re.search(rf"^## {heading}\n.*?```python\n(.*?)```", page, re.M | re.S)[1]


class RealGeneration:
    def test_one_processor_writes_valid_json_turn_after_turn(self, engine):
        processor = engine.processor(JsonSchema(SCHEMA), BUDGET)
        first = engine.complete(chat("Describe Paris."), processor, BUDGET, 0)
        assert_valid(first)
        prompt = chat("Describe Paris.", first, "And Oslo?")
        assert_valid(engine.complete(prompt, processor, BUDGET, 1.0))

    def test_the_model_has_its_say(self, engine):
        processor = engine.processor(Choice(["Rome", "Paris", "Berlin"]), None)
        for country, capital in (("France", "Paris"), ("Italy", "Rome")):
            prompt = chat(f"What is the capital of {country}?") + f"The capital of {country} is:\n"
            assert engine.complete(prompt, processor, 8, 0) == capital

    def test_a_tight_budget_still_ends_the_text(self, engine):
        constraint = JsonSchema({"type": "array", "items": {"type": "string"}, "minItems": 2})
        prompt = chat("Tell a very long story.")
        value = json.loads(engine.complete(prompt, engine.processor(constraint, 10), 10, 0))
        jsonschema.validate(value, constraint.schema)

    def test_characters_may_be_split_across_tokens(self, engine):
        processor = engine.processor(Regex("[🦜🦩]{2} 鬱"), None)
        assert re.fullmatch("[🦜🦩]{2} 鬱", engine.complete(chat("Hi"), processor, 16, 1.0))
