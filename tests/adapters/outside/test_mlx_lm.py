import os

import mlx.core as mx
import mlx_lm
import pytest
from mlx_lm.sample_utils import make_sampler

from constrain import JsonSchema
from constrain.adapters.mlx_lm import logits_processor
from tests.adapters.real_generation import (
    BUDGET,
    SCHEMA,
    RealGeneration,
    assert_valid,
    chat,
    documented,
)
from tests.vocabularies import SMOLLM2

FOLDER = os.environ["SMOLLM2_FOLDER"]


class Mlx:
    def __init__(self):
        self.model, self.tokenizer = mlx_lm.load(FOLDER)
        self.model.set_dtype(mx.float32)  # On a CPU, bfloat16 is many times slower.

    def processor(self, constraint, max_tokens):
        return logits_processor(constraint, self.tokenizer, max_tokens=max_tokens)

    def complete(self, prompt, processor, max_tokens, temperature, **options):
        mx.random.seed(0)
        options.update(sampler=make_sampler(temperature), logits_processors=[processor])
        return mlx_lm.generate(self.model, self.tokenizer, prompt, max_tokens=max_tokens, **options)


@pytest.fixture(scope="module")
def engine():
    return Mlx()


class TestMlx(RealGeneration):
    pass


def test_a_draft_model_changes_no_text(engine):
    draft = Mlx().model
    draft.model.layers = draft.model.layers[::6]  # Poor enough that many drafts are rolled back.
    processor = engine.processor(JsonSchema(SCHEMA), BUDGET)
    for city in ("Oslo", "Rome"):
        prompt = chat(f"Describe {city}.")
        text = engine.complete(prompt, processor, BUDGET, 0, draft_model=draft)
        assert_valid(text)
        assert text == engine.complete(prompt, processor, BUDGET, 0)


def test_a_batch_shares_one_processor(engine):
    """Two at a time, so that texts start while others are under way; two prompts are the same."""
    cities = ["Oslo", "the city of Rome", "Oslo", "Lima"]
    batch = mlx_lm.batch_generate(
        engine.model,
        engine.tokenizer,
        [engine.tokenizer.encode(chat(f"Describe {city}.")) for city in cities],
        max_tokens=BUDGET,
        logits_processors=[engine.processor(JsonSchema(SCHEMA), BUDGET)],
        completion_batch_size=2,
        prefill_batch_size=1,
    )
    assert len(batch.texts) == len(cities)
    for text in batch.texts:
        assert_valid(text)


def test_the_documented_snippet(capsys):
    exec(documented("mlx-lm").replace(SMOLLM2, FOLDER), {})
    assert capsys.readouterr().out.strip() in ("yes", "no")
