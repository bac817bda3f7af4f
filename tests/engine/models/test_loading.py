"""Loading options, models that are given ready, the choice of device, and remembered probes."""

import json
import os
import subprocess
import sys

import pytest
import torch
import transformers

from constrain import ConstraintError, Vocabulary
from constrain.engine import Engine, Settings
from constrain.engine.inputs.prompts import InputProcessor
from constrain.engine.models import decoder, linear, loading, memory, pretrained, steps
from constrain.engine.models.decoder import FusedDecoder
from constrain.engine.models.light_tokenizer import LightTokenizer
from constrain.engine.models.options import LoadOptions
from constrain.engine.models.probe import Probe
from constrain.engine.models.tokenizer import load_tokenizer
from tests.engine.conftest import transformers_only
from tests.engine.reference import greedy, log_likelihood, random_prompts
from tests.engine.tiny import END, PACKED, tiny_model, tiny_tokenizer

(PROMPT,) = random_prompts([40])
GREEDY = Settings(temperature=0, max_tokens=8)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Saves a model with the tiny tokenizer. Probes are remembered in a folder of the test's."""
    monkeypatch.setattr(memory.cache, "folders", lambda: [tmp_path / "notes"])

    def save(model, **options):
        model.save_pretrained(tmp_path / "model", **options)
        tiny_tokenizer().save_pretrained(tmp_path / "model")
        return tmp_path / "model"

    return save


def written(source, **options):
    with Engine(source, kv_cache_bytes=1 << 20, **options) as engine:
        return engine.generate(PROMPT, GREEDY).token_ids


def network_of(engine):
    return engine._loop._runner.network


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}


@pytest.mark.parametrize("packs", [True, False])
@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("llama", {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True}),
        ("qwen2", {"rope_parameters": YARN, "tie_word_embeddings": True, **WINDOW}),
        ("qwen3", {"head_dim": 16}),
    ],
)
@transformers_only
def test_the_fused_decoder_equals_transformers_at_far_positions(
    architecture, options, packs, saved, make_engine, monkeypatch
):
    if not packs:  # As on a GPU.
        monkeypatch.setattr(linear, "can_pack", lambda *_: False)
        monkeypatch.setattr(decoder, "steps_for", lambda *_: steps.TorchSteps)
    model, (text,) = tiny_model(architecture, **options), random_prompts([700])
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        if weight.ndim == 1:  # Norms start as ones and biases as zeros, which would hide a mistake.
            weight.data += torch.randn(weight.shape, generator=generator) / 4
    addresses = [weight.data_ptr() for weight in model.parameters()]
    expected, folder = log_likelihood(model, text, 690), saved(model)
    for source in (model, folder, folder):
        engine = make_engine(source, kv_cache_bytes=1 << 22)
        assert isinstance(network_of(engine), FusedDecoder)
        assert engine.score(text[:690], [text[690:]]) == pytest.approx([expected], abs=5e-3)
    assert addresses == [weight.data_ptr() for weight in model.parameters()]


def test_native_steps_equal_torchs_on_odd_sizes_and_extreme_values():
    torch.manual_seed(0)
    sizes, spread = steps.Sizes(37, 51, 3, 1, 10, 1e-5), torch.logspace(-3, 3, 11)[:, None]
    delta, mixed, both = (torch.randn(11, width) * spread for width in (37, 50, 102))
    both[0, 0] = torch.nan
    weight, norms, (cos, sin) = torch.randn(37), torch.randn(4, 10), torch.randn(2, 11, 1, 10)
    native, plain = (
        [
            each.add_and_norm(delta, weight).clone(),
            each.add_and_norm(delta.flip(1), weight),
            *each.rotate(mixed.clone(), None),
            *each.rotate(mixed.clone(), norms),
            each.gate(both),
        ]
        for each in (kind(sizes, delta, cos, sin) for kind in (steps.NativeSteps, steps.TorchSteps))
    )
    torch.testing.assert_close(native, plain, rtol=2e-5, atol=2e-6, equal_nan=True)


@transformers_only
def test_a_model_with_a_pruned_layer_runs_on_its_own_classes(make_engine, caplog):
    model = tiny_model()
    model.model.layers[1].mlp = tiny_model(intermediate_size=20).model.layers[1].mlp
    assert make_engine(model).generate(PROMPT, GREEDY).token_ids == greedy(model, PROMPT, 8)
    assert "without the fused decoder" in caplog.text


@transformers_only
def test_a_rotation_that_changes_with_the_length_is_not_fused(make_engine):
    model = tiny_model(rope_parameters={"rope_type": "dynamic", "factor": 2.0})
    assert not isinstance(network_of(make_engine(model)), FusedDecoder)


def test_a_remembered_model_starts_without_transformers(saved, tmp_path):
    model = tiny_model()
    folder = saved(model, max_shard_size="60KB")
    assert written(folder) == greedy(model, PROMPT, 8)
    script = f"""
import pathlib, sys
from constrain.engine import Engine, Settings
assert "transformers" not in sys.modules
from constrain.engine.models import memory
memory.cache.folders = lambda: [pathlib.Path({str(tmp_path / "notes")!r})]
with Engine({str(folder)!r}) as engine:
    print(engine.generate({PROMPT}, Settings(temperature=0, max_tokens=8)).token_ids)
assert not {{"transformers", "torch._dynamo"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == greedy(model, PROMPT, 8)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2"])
def test_a_remembered_tokenizer_does_what_the_real_one_does(name, saved):
    real, light = (load_tokenizer(name, "tokenizer", LoadOptions()) for _ in range(2))
    assert isinstance(light, LightTokenizer) and not isinstance(real, LightTokenizer)
    own, other = (Vocabulary.from_transformers(each) for each in (real, light))
    assert (own.tokens, own.special_tokens) == (other.tokens, other.special_tokens)
    text = "Ünï <|im_end|><|endoftext|>  x\n"
    prompts = [text, [{"role": "user", "content": text}]][: 1 + bool(real.chat_template)]
    first, second = (InputProcessor(each, own, len(own)) for each in (real, light))
    assert [*map(first.encode, prompts)] == [*map(second.encode, prompts)]
    light.real().chat_template = "{{ messages[0].content }}!"
    assert second.encode([{"role": "user", "content": "Hi"}]) == real.encode("Hi!")


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_probe_is_remembered_until_the_files_change(architecture, saved, monkeypatch, caplog):
    probed, of = [], Probe.of
    monkeypatch.setattr(Probe, "of", lambda model: probed.append(1) or of(model))
    for seed in (0, 1):
        model = tiny_model(architecture, seed=seed)
        folder = saved(model)
        assert written(folder) == written(folder) == greedy(model, PROMPT, 8)
        assert len(probed) == seed + 1 and not caplog.messages
    # Other weights under the same sizes and times are caught by the logits that were noted.
    times = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    saved(model := tiny_model(architecture, seed=2))
    for path, time in times.items():
        os.utime(path, ns=(time, time))
    assert written(folder) == greedy(model, PROMPT, 8)
    assert len(probed) == 3 and "not as remembered" in caplog.text


def test_a_damaged_note_or_weights_file_is_found_out(saved, tmp_path):
    folder = saved(model := tiny_model())
    written(folder)
    for note in (tmp_path / "notes").iterdir():
        note.write_bytes(note.read_bytes()[:-9])
    assert written(folder) == greedy(model, PROMPT, 8)
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(ConstraintError, match=r"^model: can't load"):
        Engine(folder)


def test_a_model_that_also_reads_images_serves_text(saved, caplog):
    text = PACKED["llama"] | {"vocab_size": 350, "initializer_range": 0.25, "eos_token_id": END}
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.Mistral3Config(
        text_config=text | {"model_type": "mistral", "sliding_window": 12},
        vision_config=vision | {"model_type": "pixtral", "num_attention_heads": 1},
        tie_word_embeddings=False,
    )
    model = transformers.Mistral3ForConditionalGeneration(config).eval()
    assert written(saved(model)) == greedy(model, PROMPT, 8)
    assert not [record for record in caplog.records if record.name == "constrain.engine"]


def test_options_reach_transformers(saved, monkeypatch):
    folder, given, read = saved(tiny_model()), {}, pretrained._language_model

    def spy(name, **options):
        given.update(options)
        return read(name, dtype=options["dtype"])

    monkeypatch.setattr(pretrained, "_language_model", spy)
    options = {"revision": "v2", "trust_remote_code": True, "quantization_config": {"bits": 4}}
    written(folder, device_map="auto", **options)
    assert given == options | {"device_map": "auto", "dtype": torch.float32}


def test_a_models_own_code_runs_only_if_it_is_trusted(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(
        transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "code")
    )
    monkeypatch.setattr(sys, "path", sys.path[:])
    folder = saved(model := tiny_model())
    (folder / "own.py").write_text(
        "import transformers\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": classes})
    )
    with pytest.raises(ConstraintError, match="set trust_remote_code"):
        Engine(folder)
    assert written(folder, trust_remote_code=True) == greedy(model, PROMPT, 8)


@pytest.mark.parametrize(
    "options",
    [{"revision": 2}, {"trust_remote_code": "no"}, {"revision": "v2"}, {"device_map": "auto"}],
)
@transformers_only
def test_options_that_cannot_apply_are_refused_by_name(options, make_engine):
    with pytest.raises(ConstraintError, match=f"^{next(iter(options))}: "):
        make_engine(**options)


def test_a_ready_model_is_neither_cast_nor_moved(make_engine, monkeypatch):
    model, draft = tiny_model(), tiny_model(seed=1).bfloat16()
    monkeypatch.delattr(pretrained, "cast_copy")
    monkeypatch.setattr(transformers.PreTrainedModel, "to", None)
    for options in ({}, {"device": "cpu", "dtype": "auto"}):
        engine = make_engine(model, draft_model=draft, **options)
        assert engine.generate(PROMPT, GREEDY).token_ids == greedy(model, PROMPT, 8)
    model.is_quantized = True
    with pytest.raises(ConstraintError, match=r"^dtype: model is quantised"):
        make_engine(model, dtype="bfloat16")


@pytest.mark.parametrize("fault", [None, "wrong", "missing"])
def test_mps_is_taken_only_if_it_gives_the_cpus_logits(fault, saved, monkeypatch, caplog):
    """The CPU stands in for MPS, under the name of a device that the model isn't on yet."""

    def move(model, device):
        if fault == "missing":
            raise NotImplementedError("The operator is not implemented for the MPS device")
        if fault == "wrong":
            model.lm_head.weight.data *= 2

    folder = saved(model := tiny_model())
    monkeypatch.setattr(loading, "best_device", lambda: "mps")
    monkeypatch.setattr(loading, "checked_device", lambda _: torch.device("cpu", 0))
    monkeypatch.setattr(transformers.PreTrainedModel, "to", move)
    with Engine(folder) as engine:
        assert engine.generate(PROMPT, GREEDY).token_ids == greedy(model, PROMPT, 8)
        assert engine.stats().fallbacks == len(caplog.messages) == bool(fault)


def test_a_model_that_accelerate_has_dispatched(saved, tmp_path):
    pytest.importorskip("accelerate")
    folder = saved(model := tiny_model())
    names = ["model.layers.0", "model.norm", "model.rotary_emb", "lm_head"]
    places = dict.fromkeys(names, "cpu") | {"model.embed_tokens": "disk", "model.layers.1": "disk"}
    ready = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map=places)
    assert written(folder, device_map=places) == written(ready) == greedy(model, PROMPT, 8)


def test_a_model_that_bitsandbytes_has_quantised(saved):
    pytest.importorskip("accelerate")
    pytest.importorskip("bitsandbytes")
    folder = saved(tiny_model(hidden_size=64, intermediate_size=64, head_dim=16))
    options = {"quantization_config": transformers.BitsAndBytesConfig(load_in_4bit=True)}
    ready = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cpu", **options)
    assert written(folder, **options) == written(ready) == greedy(ready, PROMPT, 8)
