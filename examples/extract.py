"""Extract a typed record from a sentence."""

from typing import Literal

import pydantic

import constrain
from constrain.engine import Engine, Settings


class Person(pydantic.BaseModel):
    name: str
    age: int = pydantic.Field(ge=0, le=120)
    city: str
    job: Literal["nurse", "pilot", "teacher", "other"]


engine = Engine("HuggingFaceTB/SmolLM2-135M-Instruct")
settings = Settings(max_tokens=100, temperature=0)
settings.logits_processor = constrain.JsonSchema(Person)

text = "Maria Lopez, a pilot, is 41 years old and lives in Madrid."
result = engine.generate([{"role": "user", "content": f"Write as JSON: {text}"}], settings)
print(result.text)
print(repr(result.value))
