"""Let a model call Python functions. Each call names a real tool, with arguments that fit it."""

import json

from pydantic import BaseModel, Field

import constrain
from constrain.engine import Engine, Settings


class Multiply(BaseModel):
    """Multiply two numbers."""

    a: int
    b: int

    def run(self) -> str:
        return f"{self.a} x {self.b} = {self.a * self.b}"


class SetTimer(BaseModel):
    """Start a timer."""

    minutes: int = Field(ge=1)

    def run(self) -> str:
        return f"A timer is set for {self.minutes} minutes."


TOOLS = {"multiply": Multiply, "set_timer": SetTimer}
REQUESTS = ["Multiply 12 by 34.", "Set a timer for 5 minutes."]

# A model this small would rather chat, so it must make one call and write nothing else. With the
# defaults, it may write freely and make any number of calls.
calls = constrain.ToolCalls(TOOLS, min_calls=1, max_calls=1, free_text=False)

listing = "\n".join(
    f"{name}: {json.dumps(tool.model_json_schema())}" for name, tool in TOOLS.items()
)
system = {"role": "system", "content": f"Answer by calling one of these tools.\n{listing}"}
prompts = [[system, {"role": "user", "content": request}] for request in REQUESTS]

with Engine("HuggingFaceTB/SmolLM2-135M-Instruct") as engine:
    settings = Settings(logits_processor=calls, max_tokens=64, temperature=0)
    results = engine.generate_batch(prompts, settings)

for request, result in zip(REQUESTS, results, strict=True):
    print(request, result.text, sep="\n")
    for call in result.value["calls"]:
        print(call["arguments"].run(), end="\n\n")
