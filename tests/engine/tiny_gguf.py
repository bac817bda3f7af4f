"""Writes the tiny transformers models as float32 GGUF files, with their tokenizer."""

import json

import gguf
import pytest
import torch

from tests.engine.tiny import END, tiny_tokenizer

_ARCHITECTURES = {name: arch for arch, name in gguf.MODEL_ARCH_NAMES.items()}


def write_gguf(path, model, *, metadata=None):
    """Skips the test where the model is of another kind, or runs Python hooks."""
    kind = getattr(getattr(model, "config", None), "model_type", None)
    if kind not in _SIZES or any(m._forward_hooks or m._forward_pre_hooks for m in model.modules()):
        pytest.skip("this model can't be written as GGUF")
    config, writer = model.config, gguf.GGUFWriter(path, kind)
    if config.vocab_size < len(tiny_tokenizer()) or model.dtype != torch.float32:
        pytest.skip("this model can't be written as GGUF")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(getattr(config, "max_position_embeddings", 2048))
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    _SIZES[kind](writer, model)
    _add_tokenizer(writer, config.vocab_size)
    for key, value in (metadata or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    names = gguf.get_tensor_name_map(_ARCHITECTURES[kind], config.num_hidden_layers)
    for name, tensor in model.state_dict().items():
        if name != "lm_head.weight" or kind not in ("gemma2", "lfm2"):  # Those tie it.
            own = names.get_name(name, try_suffixes=(".weight", ".bias"))
            writer.add_tensor(own, _converted(config, name, tensor).contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _converted(config, name, tensor):
    if config.model_type == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
        # llama.cpp rotates neighbouring pairs, and transformers the two halves.
        halves = tensor.view(-1, 2, config.head_dim // 2, config.hidden_size)
        return halves.transpose(1, 2).reshape(tensor.shape)
    if config.model_type == "gemma2" and name.endswith("norm.weight"):
        return tensor + 1
    return -tensor.exp() if name.endswith("A_log") else tensor.squeeze()


def _add_tokenizer(writer, size):
    tokenizer = tiny_tokenizer()
    pieces = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    pieces[0] = "<|padding|>"  # llama.cpp would take its own name for an end token.
    kinds = [gguf.TokenType.CONTROL] * 3 + [gguf.TokenType.NORMAL] * (len(pieces) - 3)
    unused = range(len(pieces), size)
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(pieces + [f"[PAD{token}]" for token in unused])
    writer.add_token_types(kinds + [gguf.TokenType.UNUSED] * len(unused))
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(END)
    writer.add_eos_token_id(END)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def _llama(writer, model):
    config = model.config
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _gemma2(writer, model):
    _llama(writer, model)
    writer.add_sliding_window(model.config.sliding_window)


def _mamba(writer, model):
    config = model.config
    writer.add_feed_forward_length(0)
    writer.add_head_count(0)
    writer.add_ssm_conv_kernel(config.conv_kernel)
    writer.add_ssm_inner_size(config.intermediate_size)
    writer.add_ssm_state_size(config.state_size)
    writer.add_ssm_time_step_rank(config.time_step_rank)
    writer.add_layer_norm_rms_eps(config.layer_norm_epsilon)


def _lfm2(writer, model):
    config = model.config
    writer.add_feed_forward_length(model.model.layers[0].feed_forward.w1.out_features)
    writer.add_head_count(config.num_attention_heads)
    heads = [config.num_key_value_heads * (kind != "conv") for kind in config.layer_types]
    writer.add_head_count_kv(heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_shortconv_l_cache(config.conv_L_cache)
    writer.add_layer_norm_rms_eps(config.norm_eps)


_SIZES = {"llama": _llama, "gemma2": _gemma2, "mamba": _mamba, "lfm2": _lfm2}
