import pytest
import torch
import transformers

from constrain.engine import TokenLogprob
from constrain.engine.server.logprobs import token_label, top_by_label

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # says the client, of this route


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_scores_a_prompt_as_transformers_does(server, tiny_engine, tiny_model_dir, max_tokens):
    prompts = [tiny_engine.encode(text) for text in ("The cat sat on the mat.", "Zoë 猫")]
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model_dir)
    answer = server.complete(prompt=prompts, echo=True, logprobs=1, max_tokens=max_tokens)
    for ids, choice in zip(prompts, answer.choices, strict=True):
        with torch.no_grad():
            table = model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
        found = choice.logprobs
        assert len(found.tokens) == len(ids) + max_tokens
        assert (found.token_logprobs[0], found.top_logprobs[0]) == (None, None)
        expected = table[range(len(table)), ids[1:]].tolist()
        assert found.token_logprobs[1 : len(ids)] == pytest.approx(expected, abs=1e-4)
        best = [max(top.values()) for top in found.top_logprobs[1 : len(ids)]]
        assert best == pytest.approx(table.max(-1).values.tolist(), abs=1e-4)


def test_the_token_after_an_echo_has_an_entry_even_if_it_ends_the_text(server, tiny_engine):
    end = {str(tiny_engine.vocabulary.eos_token_ids[0]): 100}
    fields = {"prompt": [40, 41, 42], "logprobs": 1, "max_tokens": 1, "logit_bias": end}
    assert len(server.complete(**fields, echo=True).choices[0].logprobs.tokens) == 4
    assert server.complete(**fields).choices[0].logprobs.tokens == []


def test_offsets_point_into_the_text(server, script):
    script(" and so on")
    (choice,) = server.complete(prompt="Zoë 猫 said", echo=True, logprobs=0).choices
    assert choice.text == "Zoë 猫 said and so on"
    found = zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True)
    whole = [(token, offset) for token, offset in found if not token.startswith("bytes:")]
    assert len(whole) > 3
    assert all(choice.text.startswith(token, offset) for token, offset in whole)


def test_tokens_with_one_text_keep_their_own_entries():
    spellings = [b"a", b"a", b"\xe7", b"\xe8", b"a"]
    top = tuple(TokenLogprob(i, "?", each, -1.0 - i) for i, each in enumerate(spellings))
    written = TokenLogprob(4, "a", b"a", -5.0, top)
    assert list(top_by_label(written, token_label(written.bytes)).items()) == [
        ("token_id:0", -1),
        ("token_id:1", -2),
        ("bytes:\\xe7", -3),
        ("bytes:\\xe8", -4),
        ("a", -5),
    ]


def test_prompts_in_each_form(server, tiny_engine):
    def texts(prompt):
        return [choice.text for choice in server.complete(prompt=prompt, n=2, seed=1).choices]

    first, second = texts("one"), texts(tiny_engine.encode("two"))
    assert first != second
    assert texts(["one", "two"]) == first + second


@pytest.mark.parametrize("fields", [{}, {"echo": True}, {"echo": True, "logprobs": 1}])
def test_a_stream_adds_up_to_the_whole_answer(server, fields):
    fields = fields | {"prompt": ["one", "two"], "n": 2, "seed": 2}
    texts = [""] * 4
    for chunk in server.complete(**fields, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == [choice.text for choice in server.complete(**fields).choices]


def test_a_constraint(server):
    answer = server.complete(prompt="?", extra_body={"structured_outputs": {"choice": ["only"]}})
    assert (answer.choices[0].text, answer.choices[0].finish_reason) == ("only", "stop")
