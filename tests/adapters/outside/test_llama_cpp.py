import os

import llama_cpp
import numpy as np
import pytest
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

from constrain import Choice, JsonSchema, Regex
from constrain.adapters.llama_cpp import logits_processor, vocabulary
from tests.adapters.real_generation import (
    BUDGET,
    SCHEMA,
    RealGeneration,
    assert_valid,
    chat,
    documented,
)
from tests.vocabularies import real_vocabulary

GGUF = os.path.join(os.environ["OUTSIDE_ENGINE"], "smollm2.gguf")


class LlamaCpp:
    def __init__(self, **options):
        self.llama = llama_cpp.Llama(GGUF, n_ctx=512, n_threads=1, verbose=False, **options)

    def processor(self, constraint, max_tokens):
        return logits_processor(constraint, self.llama, max_tokens=max_tokens)

    def complete(self, prompt, processor, max_tokens, temperature):
        reply = self.llama(
            prompt,
            max_tokens=max_tokens,
            temperature=temperature,
            logits_processor=processor,
            seed=1,
        )
        return reply["choices"][0]["text"]


@pytest.fixture(scope="module")
def engine():
    return LlamaCpp()


class TestLlamaCpp(RealGeneration):
    pass


def test_the_vocabulary_is_that_of_transformers_with_every_end_token(engine):
    own, other = vocabulary(engine.llama), real_vocabulary("smollm2")
    assert (own.tokens, own.special_tokens) == (other.tokens, other.special_tokens)
    assert {0, 2} <= set(own.eos_token_ids)


def test_a_prompt_that_extends_an_earlier_one_by_a_token_is_new(engine):
    processor = engine.processor(Choice(["yes", "no"]), None)
    for prompt in ("Is it odd? 1", "Is it odd? 12", "Is it odd? 123"):
        assert engine.complete(prompt, processor, 4, 0) in ("yes", "no")


def test_a_streamed_chat(engine):
    chunks = engine.llama.create_chat_completion(
        [{"role": "user", "content": "Describe Oslo."}],
        logits_processor=engine.processor(JsonSchema(SCHEMA), BUDGET),
        stream=True,
    )
    assert_valid("".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks))


def test_drafts_change_no_text(engine):
    drafting = LlamaCpp(draft_model=LlamaPromptLookupDecoding(num_pred_tokens=4), logits_all=True)
    plain, drafted = (one.processor(JsonSchema(SCHEMA), BUDGET) for one in (engine, drafting))
    for city in ("Oslo", "Rome"):
        prompt = chat(f'Repeat: {{"city": "{city}", "population": 700000, "weather": "mild"}}')
        text = drafting.complete(prompt, drafted, BUDGET, 0)
        assert_valid(text)
        assert text == engine.complete(prompt, plain, BUDGET, 0)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_error_that_the_engine_swallows_ends_the_text(engine):
    def forbid_all_text(input_ids, scores):
        return np.where(np.arange(len(scores)) < 3, scores, -np.inf)

    processors = llama_cpp.LogitsProcessorList([forbid_all_text])
    processors += engine.processor(Regex("[a-z]+"), None)
    reply = engine.llama(chat("Hi"), max_tokens=5, logits_processor=processors)
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == (
        "stop",
        0,
    )


def test_the_wrong_model_is_named():
    with pytest.raises(TypeError, match=r"expected a llama_cpp\.Llama"):
        logits_processor(Choice(["a"]), GGUF)


def test_the_documented_snippet(capsys):
    exec(documented("llama-cpp-python").replace('"smollm2.gguf"', repr(GGUF)), {})
    assert capsys.readouterr().out.strip() in ("yes", "no")
