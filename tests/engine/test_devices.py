"""What a GPU needs of a step, shown on a CPU. The tests that need Triton are in tests/gpu."""

import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from constrain import Regex, apply_mask
from constrain.engine import Settings
from constrain.engine.attention import kernels
from constrain.engine.attention.cpu import CpuPagedAttention
from constrain.engine.attention.gpu import TritonPagedAttention
from constrain.engine.attention.tables import Tables
from constrain.engine.models import decoder, padded
from constrain.engine.models.decoder import FusedDecoder, design_of
from constrain.engine.models.paged_runner import PagedRunner
from constrain.engine.models.transformers_network import TransformersNetwork
from constrain.engine.requests.outcome import Outcome
from constrain.engine.requests.tree import DraftSample
from constrain.engine.sampling import truncation
from constrain.engine.sampling.sampler import choose
from constrain.engine.scheduler.step import Step
from constrain.engine.transfer import Download
from tests.engine.conftest import transformers_only
from tests.engine.reference import random_prompts
from tests.engine.tiny import tiny_model
from tests.gpu.pretend import as_on_a_gpu

PATTERN = Regex(r"(yes|no|maybe)(, [a-z]{2,9}){2,9}")
MIXED = [
    Settings(max_tokens=9, temperature=0, repetition_penalty=1.2),
    Settings(max_tokens=12, seed=1, logits_processor=PATTERN, top_p=0.9, logprobs=2, explain=True),
    Settings(max_tokens=9, seed=2, top_k=5, min_p=0.1, n=2, prompt_logprobs=1, logit_bias={7: 2}),
    Settings(max_tokens=12, logits_processor=PATTERN, beams=3, n=2, frequency_penalty=1),
]
PROMPTS = random_prompts([3, 20, 40, 9])


def texts(engine):
    return [[c.token_ids for c in r.candidates] for r in engine.generate_batch(PROMPTS, MIXED)]


@transformers_only
def test_a_step_reads_from_its_device_once(make_engine, monkeypatch):
    waiting = {"cpu", "item", "tolist", "nonzero", "unique", "masked_select"}
    waiting |= {"__bool__", "__int__", "__float__", "__index__"}
    steps, run = [], Step.run

    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            steps[-1] += [function.__name__] if function.__name__ in waiting else []
            return function(*args, **(kwargs or {}))

    def watched(*arguments):
        steps.append([])
        with Spy():
            return run(*arguments)

    monkeypatch.setattr(Step, "run", watched)
    monkeypatch.setattr("constrain.engine.transfer._on_host", lambda _: False)
    texts(make_engine())
    assert max(steps, key=len) == ["cpu"]


class Launches:
    """Stands in for Triton's kernels, which can't be given tensors that hold no values."""

    def __getitem__(self, grid):
        return lambda *arguments, **options: None


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "gpt2", "phi3"])
@torch.no_grad()
def test_the_padded_pass_needs_no_value_on_the_host(architecture, monkeypatch):
    """On the meta device, reading a value raises, and so does a shape that depends on one."""
    triton_kernels = pytest.importorskip("constrain.engine.attention.triton_kernels")
    monkeypatch.setattr(triton_kernels, "attend", Launches())
    monkeypatch.setattr(triton_kernels, "merge", Launches())
    monkeypatch.setitem(kernels.BY_DEVICE, "meta", TritonPagedAttention)
    monkeypatch.setattr(kernels, "_fault", lambda *_: None)
    model, meta = tiny_model(architecture), torch.device("meta")
    design = design_of(model)
    weights = dict(model.to(meta).named_parameters())
    networks = [TransformersNetwork(model)]
    networks += [FusedDecoder(design, weights, meta, model.dtype, owned=False)] if design else []
    for network in networks:
        runner, tables = PagedRunner(network), Tables(torch.empty(99, dtype=int, device=meta), 8)
        assert runner._run(tables, None).shape == (8, 350)
    model.lm_head.register_forward_hook(lambda _, __, logits: logits[logits > 0])
    with pytest.raises((RuntimeError, NotImplementedError)):
        PagedRunner(networks[0])._run(tables, None)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.calls.append((function, args, kwargs or {}, result))
        return result


def test_the_sampler_needs_no_value_on_the_host_and_no_operator_for_each_row(
    make_engine, monkeypatch
):
    traces = []

    def traced(nodes):
        masks = np.full((len(nodes), 11), -1, np.int32)
        no_masks = mock.Mock(wait=lambda: masks, apply=lambda each: apply_mask(each, masks))
        logits = torch.empty(len(nodes), 3000, device="meta")
        sample = DraftSample(logits[0], [3, 4], [0.5, 0.5])
        nodes = [replace(node, draft_sample=sample, outcome=Outcome()) for node in nodes]
        with Operators() as operators:
            choose(logits, nodes, no_masks, Download())
        return [str(function) for function, *_ in operators.calls]

    def spy(logits, nodes, *rest):
        if len(nodes) > len(MIXED) and len(traces) < 2:
            traces.append((traced(nodes * 2), traced(nodes * 5)))
        choose(logits, nodes, *rest)

    monkeypatch.setattr("constrain.engine.scheduler.step.choose", spy)
    texts(make_engine())
    names = {name.split(".")[1] for few, _ in traces for name in few}
    assert {"scatter_add_", "topk", "index_put_", "stack"} <= names
    assert not {"sort", "argsort", "msort"} & names
    assert all(few == many for few, many in traces)


def recorded(call, device, pool):
    """As a CUDA graph does: the operators and kernels of one call, again on the same memory."""
    operators, attend = Operators(), CpuPagedAttention.attend

    def kernel(*arguments):
        operators.calls.append((attend, arguments, {}, None))
        attend(*arguments)

    def replay():
        for function, args, kwargs, result in operators.calls:
            fresh = function(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)

    with mock.patch.object(CpuPagedAttention, "attend", kernel), operators:
        call()
    return replay


@pytest.mark.parametrize("architecture", ["mistral", "gemma3_text"])
def test_replayed_passes_write_what_plain_ones_write(architecture, make_engine, monkeypatch):
    expected = texts(make_engine(tiny_model(architecture)))
    monkeypatch.setattr(padded, "record", recorded)
    with as_on_a_gpu(triton=False):
        model, draft = tiny_model(architecture), tiny_model(seed=1)
        engine = make_engine(model, draft_model=draft, max_batch_tokens=40)
        assert engine._loop._runner.padded.sizes == [1, 4, 8, 16, 32, 40]
        monkeypatch.delattr(PagedRunner, "_unpadded")
        assert texts(engine) == expected


def never_refilled(call, device, pool):
    call()
    return lambda: None


def fails(*_, **__):
    raise RuntimeError("Failed to find C compiler")


def all_zeros(self, query, keys, values, output, options):
    output.zero_()


@pytest.mark.parametrize(
    ("owner", "name", "broken", "warning"),
    [
        (CpuPagedAttention, "attend", fails, "attention kernel.*C compiler"),
        (CpuPagedAttention, "attend", all_zeros, "attention kernel.*differs"),
        (padded, "record", fails, "CUDA graphs.*C compiler"),
        (padded, "record", never_refilled, "CUDA graphs.*changes its logits"),
        (
            decoder,
            "embedding",
            lambda tokens, table: -table[tokens],
            "fused decoder.*changes its logits",
        ),
        (truncation, "by_selection", fails, "top-p by selection"),
    ],
)
@transformers_only
def test_a_fast_path_that_fails_is_given_up_with_one_warning(
    owner, name, broken, warning, make_engine, monkeypatch, caplog
):
    expected = texts(make_engine())
    monkeypatch.setattr(owner, name, broken)
    with as_on_a_gpu(triton=False):
        engine = make_engine(max_batch_tokens=16)
        assert texts(engine) == expected
    (message,) = caplog.messages
    assert re.search(warning, message) and engine.stats().fallbacks == 1


@transformers_only
def test_a_device_that_stays_broken_fails_the_health_check(
    make_engine, monkeypatch, provokes_failed_passes
):
    def sticky(*_):
        raise getattr(torch, "AcceleratorError", RuntimeError)("CUDA error: illegal memory access")

    engine = make_engine()
    monkeypatch.setattr(FusedDecoder, "__call__", sticky)
    with pytest.raises(RuntimeError, match="illegal memory"):
        engine.generate("a")
    with pytest.raises(RuntimeError, match="illegal memory"):
        engine.check_health()
