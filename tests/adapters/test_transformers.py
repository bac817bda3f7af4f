"""One processor, reused, under each of `generate`'s methods, on tiny random models."""

import copy
import functools
import re

import pytest
import torch
import transformers

from constrain import Choice, ConstraintError, LogitsProcessor, MaskBuffer, Regex, Vocabulary
from constrain.adapters.transformers import hooks
from tests.engine.tiny import END, tiny_model, tiny_tokenizer
from tests.vocabularies import SMOLLM2

GPT2 = "openai-community/gpt2"
PATTERN = r"(the|café) [a-z]{2,6}(, (red|green|blue)){1,3}\."
BUDGET = 20
PROMPTS = ["the cat, red, green, blue. the other cat", "yes", "café"]
METHODS = {
    "greedy": {},
    "sampling": {"do_sample": True, "top_k": 5},
    "many samples": {"do_sample": True, "num_return_sequences": 3},
    "beams": {"num_beams": 4, "num_return_sequences": 4},
    "sampled beams": {"num_beams": 3, "num_return_sequences": 2, "do_sample": True},
}

model = functools.cache(tiny_model)


@functools.cache
def shared(way):
    """The same objects serve every test."""
    arguments = Regex(PATTERN), tiny_tokenizer()
    if way == "hooks":
        return hooks(*arguments, max_tokens=BUDGET)
    return {"logits_processor": [LogitsProcessor(*arguments, max_tokens=BUDGET)]}


@pytest.fixture(params=["processor", "hooks"])
def constrained(request):
    torch.manual_seed(0)
    return shared(request.param)


def encode(prompts):
    return tiny_tokenizer()(prompts, padding=True, padding_side="left", return_tensors="pt")


def texts(rows):
    rows = rows.tolist()
    assert all(END in row for row in rows)
    return [tiny_tokenizer().decode(row[: row.index(END)]) for row in rows]


def generate(prompts, **options):
    inputs = encode(prompts)
    output = model().generate(**inputs, max_new_tokens=BUDGET, **options)
    return texts(output[:, inputs["input_ids"].shape[1] :])


def assert_valid(found):
    assert found
    assert [text for text in found if not re.fullmatch(PATTERN, text)] == []


@pytest.mark.parametrize("method", METHODS)
def test_each_method_on_a_left_padded_batch(constrained, method):
    found = generate(PROMPTS, **constrained, **METHODS[method])
    assert len(found) == len(PROMPTS) * METHODS[method].get("num_return_sequences", 1)
    assert_valid(found)


def test_batch_mates_change_no_text(constrained):
    alone = [generate([prompt], **constrained)[0] for prompt in PROMPTS]
    assert generate(PROMPTS, **constrained) == alone


@pytest.mark.parametrize("drafts", ["prompt lookup", "assistant", "itself"])
def test_drafts_change_no_text(constrained, drafts):
    options = {
        "prompt lookup": {"prompt_lookup_num_tokens": 4},
        "assistant": {"assistant_model": model(seed=1)},
        "itself": {"assistant_model": tiny_model()},
    }[drafts]
    for prompt in PROMPTS[:2]:
        assert generate([prompt], **constrained, **options) == generate([prompt], **constrained)
    assert_valid(generate(PROMPTS[:1], **constrained, **options, do_sample=True))


@functools.cache
def with_real_tokenizer(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return tiny_model(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id), tokenizer


def generate_as(name, **options):
    own, tokenizer = with_real_tokenizer(name)
    inputs = tokenizer(PROMPTS[0], return_tensors="pt")
    [output] = own.generate(**inputs, max_new_tokens=BUDGET, **options)
    return tokenizer.decode(output[inputs.input_ids.shape[1] :], skip_special_tokens=True)


def assistant(name):
    own, tokenizer = with_real_tokenizer(name)
    return {"assistant_model": copy.deepcopy(own), "assistant_tokenizer": tokenizer}


@pytest.mark.parametrize(("name", "other"), [(SMOLLM2, GPT2), (GPT2, SMOLLM2)])
def test_hooks_take_an_assistant_with_another_tokenizer(name, other):
    torch.manual_seed(0)
    arguments = Regex(PATTERN), with_real_tokenizer(name)[1]
    alone = generate_as(name, **hooks(*arguments, max_tokens=BUDGET))
    assisted = assistant(other) | {"tokenizer": arguments[1]}
    assisted |= hooks(*arguments, max_tokens=BUDGET, assistant_model=assisted["assistant_model"])
    assert generate_as(name, **assisted) == alone
    assert_valid([alone, generate_as(name, **assisted, do_sample=True)])


def test_the_bare_processor_with_an_assistant_that_has_another_tokenizer():
    def options(name):
        tokenizer = with_real_tokenizer(name)[1]
        processor = LogitsProcessor(Regex(PATTERN), tokenizer, max_tokens=BUDGET)
        return {"logits_processor": [processor], "tokenizer": tokenizer}

    assert_valid([generate_as(SMOLLM2, **options(SMOLLM2), **assistant(GPT2))])
    with pytest.raises(ConstraintError, match=r"adapters\.transformers\.hooks"):
        generate_as(GPT2, **options(GPT2), **assistant(SMOLLM2))


def test_hooks_start_each_mask_before_the_forward_pass(monkeypatch):
    events, start = [], MaskBuffer.start

    def noted(self, matchers):
        events.append("start")
        start(self, matchers)

    monkeypatch.setattr(MaskBuffer, "start", noted)
    with model().register_forward_pre_hook(lambda *_: events.append("forward")):
        generate(["yes"], **hooks(Regex("[0-9]{3}"), tiny_tokenizer()))
    assert events[0] == "forward"
    assert events[1:] == ["start", "forward"] * max(len(events) // 2, 2)


def test_a_new_prompt_may_begin_with_an_earlier_answer(constrained):
    ids = encode(PROMPTS[:1])["input_ids"]
    for turn in ("user no", "yes", "no"):  # The last two are one token each.
        output = model().generate(ids, max_new_tokens=BUDGET, **constrained)
        assert_valid(texts(output[:, ids.shape[1] :]))
        ids = torch.cat([output, encode([turn])["input_ids"]], dim=1)


def test_prompts_given_as_embeddings():
    """Their rows start empty, so any later prompt of one token would extend them."""
    constrained = hooks(Regex(PATTERN), tiny_tokenizer(), max_tokens=BUDGET)
    embeddings = model().get_input_embeddings()(encode(PROMPTS[:1])["input_ids"])
    output = model().generate(inputs_embeds=embeddings, max_new_tokens=BUDGET, **constrained)
    assert_valid(texts(output))


@pytest.mark.parametrize("method", ["greedy", "many samples", "beams"])
def test_a_constraint_for_each_prompt(method):
    patterns = [r"[0-9]{3}", PATTERN, r"[A-F]{2}-[xy]{4}"]
    options = hooks([Regex(pattern) for pattern in patterns], tiny_tokenizer(), max_tokens=BUDGET)
    found = generate(["yes"] * 3, **options, **METHODS[method])
    share = len(found) // 3
    assert all(re.fullmatch(patterns[row // share], text) for row, text in enumerate(found))


@pytest.mark.parametrize("do_sample", [False, True])
def test_more_beams_than_texts(do_sample):
    processor = LogitsProcessor(Choice(["a", "b"]), tiny_tokenizer())
    options = {"num_beams": 5, "num_return_sequences": 5, "do_sample": do_sample}
    assert set(generate(["yes"], logits_processor=[processor], **options)) == {"a", "b"}


@pytest.mark.parametrize("method", ["greedy", "beams"])
def test_an_encoder_decoder_model(constrained, method):
    config = transformers.T5Config(
        vocab_size=len(tiny_tokenizer()) + 30,
        d_model=16,
        d_kv=4,
        d_ff=16,
        num_layers=1,
        num_heads=2,
        decoder_start_token_id=0,
        pad_token_id=0,
        eos_token_id=END,
    )
    t5 = transformers.T5ForConditionalGeneration(config).eval()
    for prompts in (PROMPTS, PROMPTS[:1]):
        output = t5.generate(
            **encode(prompts), max_new_tokens=BUDGET, **constrained, **METHODS[method]
        )
        assert_valid(texts(output[:, 1:]))


def test_a_pipeline(constrained):
    pipeline = transformers.pipeline(
        "text-generation", model=tiny_model(), tokenizer=tiny_tokenizer()
    )
    results = pipeline(PROMPTS, max_new_tokens=BUDGET, return_full_text=False, **constrained)
    assert_valid([result["generated_text"] for [result] in results])


def test_the_raw_logits_stay_raw(constrained):
    output = model().generate(
        **encode(PROMPTS),
        max_new_tokens=2,
        return_dict_in_generate=True,
        output_logits=True,
        output_scores=True,
        **constrained,
    )
    assert output.logits[0].isfinite().all()
    assert output.scores[0].isinf().any()


def test_min_new_tokens_raises_only_where_it_leaves_nothing():
    processor = LogitsProcessor(Regex("[0-9]+"), tiny_tokenizer(), max_tokens=8)
    assert len(generate(["yes"], logits_processor=[processor], min_new_tokens=5)[0]) >= 5
    processor = LogitsProcessor(Choice(["yes", "no"]), tiny_tokenizer())
    with pytest.raises(ConstraintError, match="min_new_tokens"):
        generate(["yes"], logits_processor=[processor], min_new_tokens=5)


def test_continuous_batching_refuses_the_hooks_that_it_would_ignore():
    with pytest.raises(NotImplementedError, match="continuous batching"):
        generate(["yes"], cache_implementation="paged", **shared("hooks"))


def test_t5_small_whose_tokenizer_drops_a_space_and_lacks_most_bytes():
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    t5 = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    processor = LogitsProcessor(Regex(r"(Das|Der|Die) [A-Za-zäöü]+ ist [a-zäöü]+\."), tokenizer)
    assert processor.vocabulary is Vocabulary.from_transformers(tokenizer)
    inputs = tokenizer("translate English to German: The house is small.", return_tensors="pt")
    output = t5.generate(**inputs, logits_processor=[processor], max_new_tokens=20)
    assert tokenizer.decode(output[0], skip_special_tokens=True) == "Das Haus ist klein."
