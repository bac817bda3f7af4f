"""The engine against transformers, on each way of running a model."""

import logging

import pytest
import torch
import transformers

from constrain import ConstraintError
from constrain.engine import Engine, Settings
from tests.engine.conftest import ON_GGUF, transformers_only
from tests.engine.reference import greedy, log_likelihood, random_prompts, together
from tests.engine.tiny import PACKED, UNPACKED, tiny_model, tiny_tokenizer


def model_of(architecture):
    if ON_GGUF and architecture == "gemma2":
        pytest.skip("llama.cpp's GELU is a float16 table; test_gguf.py has this model")
    model = tiny_model(architecture)
    if ON_GGUF and architecture == "lfm2":  # llama.cpp always ties these.
        model.lm_head.weight = model.get_input_embeddings().weight
    return model


def check_against(model, engine, prompts, count):
    expected = [greedy(model, prompt, count) for prompt in prompts]
    settings = Settings(temperature=0, max_tokens=count)
    futures = together(engine, [(prompt, settings) for prompt in prompts])
    assert [future.result().token_ids for future in futures] == expected
    assert [engine.generate(prompt, settings).token_ids for prompt in prompts] == expected
    context, endings = prompts[-1], [expected[-1], prompts[0], expected[-1][:1]]
    wanted = [log_likelihood(model, context + ending, len(context)) for ending in endings]
    assert engine.score(context, endings) == pytest.approx(wanted, abs=1e-3)
    assert engine.stats().kv_blocks_used == 0


@pytest.mark.parametrize("architecture", [*PACKED, *UNPACKED])
def test_tiny_models_agree_with_transformers(architecture, make_engine, caplog):
    model = model_of(architecture)
    with caplog.at_level(logging.WARNING, "constrain.engine"):
        engine = make_engine(model, max_batch_tokens=24)
    notice = "runs without drafts" if ON_GGUF else "one sequence at a time"
    assert (notice in caplog.text) == (architecture in UNPACKED)
    check_against(model, engine, random_prompts([1, 7, 17, 45]), 12)


@transformers_only
def test_smollm_agrees_with_transformers(smollm):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        smollm.tokenizer.name_or_path, dtype=torch.float32
    )
    chat = [{"role": "user", "content": "Name three rivers."}]
    assert smollm.encode(chat) == smollm.tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_dict=False
    )
    check_against(model, smollm, [smollm.encode("1, 2, 3, 1, 2,"), smollm.encode(chat)], 8)


def test_gpt2_agrees_with_transformers():
    model = transformers.AutoModelForCausalLM.from_pretrained("gpt2")
    with Engine(model) as engine:
        texts = ["Hello", "The quick brown fox jumps over the lazy dog. The quick"]
        check_against(model, engine, [engine.encode(text) for text in texts], 8)


@pytest.mark.parametrize("architecture", ["bloom", "lfm2", "mamba"])
def test_forks_on_the_slower_path_keep_their_own_state(architecture, make_engine):
    model, (prompt,) = model_of(architecture), random_prompts([9])
    engine = make_engine(model)
    for settings in (Settings(n=3, max_tokens=5, seed=1), Settings(beams=3, n=3, max_tokens=5)):
        for candidate in engine.generate(prompt, settings).candidates:
            expected = log_likelihood(model, prompt + candidate.token_ids, len(prompt))
            assert candidate.logprob == pytest.approx(expected, abs=1e-3)


def test_a_model_that_is_wrong_in_silence_is_found_out(make_engine, caplog):
    model = tiny_model()
    # It mixes tokens outside attention, which neither a packed batch nor a cache can follow.
    model.model.norm.register_forward_hook(lambda _, __, states: states + states.cumsum(1))
    engine = make_engine(model)
    assert "changes its logits" in caplog.text
    prompts = random_prompts([3, 20])
    results = engine.generate_batch(prompts, Settings(temperature=0, max_tokens=6))
    assert [r.token_ids for r in results] == [greedy(model, p, 6, use_cache=False) for p in prompts]


class Meddler(torch.nn.Module):
    """Two layers read one tensor, which is changed in between."""

    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(32, 32), torch.nn.Linear(32, 32)

    def forward(self, states):
        return self.first(states) + self.second(states.mul_(3))


@transformers_only
def test_layers_are_packed_apart_where_one_call_for_all_would_be_wrong(make_engine, caplog):
    model = tiny_model()
    torch.manual_seed(0)
    model.model.layers[0].mlp = Meddler()
    check_against(model, make_engine(model), random_prompts([3, 20]), 6)
    assert not caplog.text


def test_the_callers_model_is_left_as_it_was(make_engine):
    model = tiny_model()
    make_engine(model, dtype="bfloat16")
    make_engine(model)
    assert type(model.lm_head) is torch.nn.Linear and model.dtype == torch.float32
    assert model.config._attn_implementation == "eager"


@pytest.mark.parametrize("dtype", ["bfloat16", torch.float16, "torch.float64"])
def test_other_precisions(dtype, make_engine):
    (prompt,) = random_prompts([20])
    engine = make_engine(dtype=dtype)
    expected = log_likelihood(tiny_model(), prompt, 10)
    assert engine.score(prompt[:10], [prompt[10:]]) == pytest.approx([expected], rel=0.02)
    assert len(engine.generate(prompt, Settings(max_tokens=5, ignore_eos=True)).token_ids) == 5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_casting_a_model_object_equals_loading_it_in_that_dtype(dtype, make_engine, tiny_model_dir):
    (prompt,) = random_prompts([900])  # Rounded RoPE frequencies show at far positions.
    cast, loaded = (make_engine(each, dtype=dtype) for each in (tiny_model(), tiny_model_dir))
    assert cast.score(prompt[:880], [prompt[880:]]) == loaded.score(prompt[:880], [prompt[880:]])


def test_a_cast_model_with_a_table_of_positions_in_a_buffer_still_runs(make_engine):
    config = transformers.XGLMConfig(
        vocab_size=350, d_model=8, ffn_dim=8, num_layers=1, attention_heads=1
    )
    engine = make_engine(transformers.XGLMForCausalLM(config), dtype="bfloat16")
    assert len(engine.generate([5, 6], Settings(max_tokens=3, ignore_eos=True)).token_ids) == 3


def test_logits_wider_than_the_tokenizer(make_engine):
    model = tiny_model(vocab_size=700)
    (prompt,) = random_prompts([5])
    result = make_engine(model).generate(prompt, Settings(temperature=0, max_tokens=12, logprobs=2))
    assert result.token_ids == greedy(model, prompt, 12) and max(result.token_ids) >= 350


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"device": "abacus"}, "device"),
        ({"dtype": "int8"}, "dtype"),
        ({"kv_cache_bytes": 10}, "kv_cache_bytes"),
        ({"max_sequences": 0}, "max_sequences"),
        ({"max_batch_tokens": 1.5}, "max_batch_tokens"),
        ({"tokenizer": None}, "tokenizer"),
        ({"draft_model": 7}, "draft_model"),
    ],
)
def test_bad_options_are_refused_by_name(options, field, make_engine):
    with pytest.raises(ConstraintError, match=f"^{field}: "):
        make_engine(**options)


def test_what_is_no_causal_model_is_refused(tmp_path):
    with pytest.raises(ConstraintError, match=r"^model: can't load [^\n]*$"):
        Engine(tmp_path)
    config = transformers.BertConfig(
        vocab_size=350, hidden_size=8, num_hidden_layers=1, num_attention_heads=1
    )
    with pytest.raises(ConstraintError, match="not a causal language model"):
        Engine(transformers.BertForMaskedLM(config), tokenizer=tiny_tokenizer())
