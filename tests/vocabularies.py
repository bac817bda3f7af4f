"""Real tokenizers, and their vocabularies, each loaded once.

Llama 3's comes from Meta's `llama-models`, Mistral's two from `mistral-common`, and SmolLM2's from
the model hub.
"""

import base64
import functools
import importlib.util
from pathlib import Path

from constrain import Vocabulary

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA3_END = 128_009
REAL_VOCABULARIES = ("llama3", "smollm2", "sentencepiece", "tekken")


def package_file(package, name):
    """A data file of an installed package, found without importing the package."""
    return Path(importlib.util.find_spec(package).submodule_search_locations[0], name)


def sentencepiece_file():
    return package_file("mistral_common", "data/mistral_instruct_tokenizer_240323.model.v3")


def tekken_file():
    return package_file("mistral_common", "data/tekken_240718.json")


@functools.cache
def llama3_encoding():
    import tiktoken

    lines = package_file("llama_models", "llama3/tokenizer.model").read_bytes().splitlines()
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}
    names = {128_000: "<|begin_of_text|>", 128_001: "<|end_of_text|>", LLAMA3_END: "<|eot_id|>"}
    return tiktoken.Encoding(
        "llama3",
        pat_str=r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        mergeable_ranks=ranks,
        special_tokens={names.get(i, f"<|reserved_{i}|>"): i for i in range(len(ranks), 128_256)},
    )


@functools.cache
def smollm2_tokenizer():
    """A bare `tokenizers.Tokenizer`, which spares the import of transformers."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download(SMOLLM2, "tokenizer.json"))


@functools.cache
def real_vocabulary(name):
    """One of `REAL_VOCABULARIES`."""
    match name:
        case "llama3":
            return Vocabulary.from_tiktoken(llama3_encoding(), eos_token_ids=LLAMA3_END)
        case "smollm2":
            tokenizer = smollm2_tokenizer()
            end = tokenizer.token_to_id("<|im_end|>")
            return Vocabulary.from_transformers(tokenizer, eos_token_ids=end)
        case "sentencepiece":
            return Vocabulary.from_sentencepiece(sentencepiece_file())
        case "tekken":
            return Vocabulary.from_tekken(tekken_file())
    raise KeyError(name)
