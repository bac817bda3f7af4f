"""The adapter's own logic, called as TensorRT-LLM's source calls it. The engine never runs."""

import pickle
from types import SimpleNamespace

import pytest
import torch

from constrain import ConstraintError, Regex, Vocabulary
from constrain.adapters.tensorrt_llm import logits_processor

A, B, END = range(3)


def llm(**args):
    tokenizer = SimpleNamespace(tokenizer=Vocabulary([b"a", b"b", None], eos_token_ids=END))
    return SimpleNamespace(args=SimpleNamespace(**args), tokenizer=tokenizer)


def allowed(processor, request, *beams):
    logits = torch.zeros(len(beams), 1, 48)[..., :40]
    assert processor(request, logits, list(beams), None, None) is None
    return [row.isfinite().nonzero().flatten().tolist() for row in logits[:, 0]]


def test_requests_and_beams_share_a_pickled_processor():
    made = logits_processor(Regex("ab|ba"), llm(disable_overlap_scheduler=True))
    processor = pickle.loads(pickle.dumps(made))
    assert allowed(processor, 1, [A]) == [[A, B]]
    assert allowed(processor, 2, [A, A]) == [[A, B]]
    assert allowed(processor, 1, [A, A], [A, B]) == [[B], [A]]
    assert allowed(processor, 2, [A, A, B]) == [[A]]
    assert allowed(processor, 1, [A, B, A], [A, A, A]) == [[END], [END]]


def test_a_worker_keeps_one_vocabulary_for_all_requests():
    engine = llm()
    sent = [pickle.dumps(logits_processor(Regex(pattern), engine)) for pattern in "ab"]
    first, second = (pickle.loads(data)._processor for data in sent)
    assert first.vocabulary is second.vocabulary


@pytest.mark.parametrize(
    ("args", "way_out"),
    [
        ({"disable_overlap_scheduler": False}, "disable_overlap_scheduler=True"),
        ({"speculative_config": object()}, "without speculative_config"),
    ],
)
def test_settings_that_hide_tokens_are_refused(args, way_out):
    with pytest.raises(ConstraintError, match=way_out):
        logits_processor(Regex("a"), llm(**args))
