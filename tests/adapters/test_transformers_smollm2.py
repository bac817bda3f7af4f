import pytest
import torch
import transformers

from constrain import LogitsProcessor
from tests.adapters.real_generation import RealGeneration
from tests.vocabularies import SMOLLM2


class Transformers:
    def __init__(self):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype="float32")

    def processor(self, constraint, max_tokens):
        return LogitsProcessor(constraint, self.tokenizer, max_tokens=max_tokens)

    def complete(self, prompt, processor, max_tokens, temperature):
        torch.manual_seed(0)
        inputs = self.tokenizer(prompt, return_tensors="pt")
        sampling = {"do_sample": True, "temperature": temperature} if temperature else {}
        [output] = self.model.generate(
            **inputs, logits_processor=[processor], max_new_tokens=max_tokens, **sampling
        )
        return self.tokenizer.decode(output[inputs.input_ids.shape[1] :], skip_special_tokens=True)


@pytest.fixture(scope="module")
def engine():
    return Transformers()


class TestTransformers(RealGeneration):
    pass
