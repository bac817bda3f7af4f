"""Tiny random models, and a tokenizer for them, built in memory."""

import functools
import json
import math

import tokenizers
import torch
import transformers

END = 2
CONTEXT = 2048
_SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_RECORD = {"name": "Ada Lovelace", "age": 36, "city": "London", "tags": ["yes", "no"], "ok": True}
_CORPUS = [
    "the cat sat on the mat and the other cat ran to the red, green and blue category",
    "yes no maybe user assistant system true false null café",
    *(json.dumps(_RECORD, indent=indent) for indent in (None, 2)),
]
_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": CONTEXT,
}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}

PACKED = {
    "llama": _SIZES,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": CONTEXT},
    "qwen2": _SIZES,
    "qwen3": _SIZES,
    "mistral": _SIZES | {"sliding_window": 12},
    "mixtral": _SIZES | _EXPERTS,
    "gemma2": _SIZES | {"sliding_window": 12, "attn_logit_softcapping": 2.0},
    "gemma3_text": _SIZES | {"sliding_window": 12},
    "phi3": _SIZES,
    "gpt_neox": {k: v for k, v in _SIZES.items() if k not in ("num_key_value_heads", "head_dim")},
    "gpt_oss": _SIZES | _EXPERTS | {"sliding_window": 12},
    "olmo2": _SIZES,
}
"""Architectures that run on our packed batches, each with its options."""

UNPACKED = {
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "falcon": {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4},
    "lfm2": _SIZES | {"layer_types": ["conv", "full_attention"]},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
}
"""Those that have to take the slower path."""


@functools.cache
def tiny_tokenizer():
    """Byte-level BPE of about 350 tokens, with a ChatML template."""
    levels = tokenizers.pre_tokenizers.ByteLevel
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer = levels(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=350,
        special_tokens=_SPECIALS,
        initial_alphabet=levels.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(_CORPUS, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=_TEMPLATE,
    )


def tiny_model(architecture="llama", *, seed=0, **options):
    """Its weights are large, so that the context matters and near-ties are rare."""
    options = {
        "vocab_size": len(tiny_tokenizer()),
        "initializer_range": 0.25,
        "tie_word_embeddings": False,
        "bos_token_id": 0,
        "pad_token_id": 0,
        "eos_token_id": END,
        **(PACKED | UNPACKED)[architecture],
        **options,
    }
    config = transformers.AutoConfig.for_model(architecture, **options)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    return model.eval()


def token(text):
    (found,) = tiny_tokenizer().encode(text)
    return found


def bigram_model(logits):
    """A Llama whose logits after token `t` are `logits[t]`; or `logits`, whatever came before."""
    size = len(tiny_tokenizer())
    model = tiny_model(hidden_size=352, num_hidden_layers=1, rms_norm_eps=0.0)
    layer = model.model.layers[0]
    with torch.no_grad():
        layer.self_attn.o_proj.weight.zero_()
        layer.mlp.down_proj.weight.zero_()
        model.model.embed_tokens.weight.copy_(torch.eye(size, 352))
        model.model.norm.weight.fill_(352**-0.5)
        model.lm_head.weight.zero_()
        model.lm_head.weight[:, :size] = logits.expand(size, size).T
    return model


def logits_of(probabilities):
    """From {text or token id: probability}. The other tokens are as good as impossible."""
    logits = torch.full((len(tiny_tokenizer()),), -100.0)
    for key, probability in probabilities.items():
        if probability:
            logits[token(key) if isinstance(key, str) else key] = math.log(probability)
    return logits
