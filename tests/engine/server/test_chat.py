import json
import math
import re
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest

from constrain.engine import Settings
from tests.engine.server.clients import CHAT, HELLO


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    legs: int = pydantic.Field(ge=0, le=8)
    tame: bool


def text_of(completion):
    return completion.choices[0].message.content


def test_an_answer_is_the_engines(server, tiny_engine):
    expected = tiny_engine.generate(HELLO, Settings(max_tokens=12, seed=3, top_p=0.9))
    answer = server.chat(max_completion_tokens=12, seed=3, top_p=0.9)
    assert text_of(answer) == expected.text
    assert answer.choices[0].finish_reason == expected.finish_reason
    assert answer.usage.prompt_tokens == len(expected.prompt_token_ids)
    assert answer.usage.completion_tokens == len(expected.token_ids)


def test_parse_whole_and_streamed(server, script):
    script('{"kind": "dog", "legs": 4, "tame": true}')
    fields = {"model": "tiny", "messages": HELLO, "response_format": Pet, "max_tokens": 80}
    dog = Pet(kind="dog", legs=4, tame=True)
    assert server.client.chat.completions.parse(**fields).choices[0].message.parsed == dog
    with server.client.chat.completions.stream(**fields) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == dog


def test_a_text_that_the_budget_shortened_is_valid_and_has_the_reason_length(server, script):
    script(json.dumps({"story": "once upon a time " * 40}))
    schema = {"type": "object", "properties": {"story": {"type": "string"}}, "required": ["story"]}
    wrapper = {"type": "json_schema", "json_schema": {"name": "tale", "schema": schema}}
    answer = server.chat(response_format=wrapper, max_tokens=30)
    assert json.loads(text_of(answer))["story"].startswith("once")
    assert answer.choices[0].finish_reason == "length"


def is_object(text):
    return isinstance(json.loads(text), dict)


@pytest.mark.parametrize(
    ("outputs", "is_valid"),
    [
        ({"regex": r"\d{3}-[a-f]+"}, re.compile(r"\d{3}-[a-f]+").fullmatch),
        ({"choice": ["yes", "nö"]}, ["yes", "nö"].__contains__),
        ({"grammar": 'root ::= "a"+ "b"'}, re.compile("a+b").fullmatch),
        (
            {"grammar": 'start: "(" start ")" | "x"'},
            lambda t: t.strip("()") == "x" == t[len(t) // 2],
        ),
        ({"json": {"type": "boolean"}}, ["true", "false"].__contains__),
        (
            {"json": '{"const": [true, null]}', "disable_any_whitespace": True},
            "[true, null]".__eq__,
        ),
        ({"json_object": True}, is_object),
    ],
)
def test_structured_outputs(server, outputs, is_valid):
    answer = server.chat(n=3, seed=0, extra_body={"structured_outputs": outputs})
    assert [bool(is_valid(choice.message.content)) for choice in answer.choices] == [True] * 3


def test_json_object(server):
    assert is_object(text_of(server.chat(response_format={"type": "json_object"}, seed=1)))


def test_numbers_in_a_schema_keep_their_digits(server):
    body = '{"model": "tiny", "messages": %s, "max_tokens": 60, "structured_outputs": {"json": %s}}'
    number = "0.12345678901234567890123"
    _, text = server.ask(CHAT, (body % (json.dumps(HELLO), f'{{"const": {number}}}')).encode())
    assert json.loads(text)["choices"][0]["message"]["content"].startswith(number)


def test_a_stream_adds_up_to_the_whole_answer(server):
    fields = {"n": 3, "seed": 5, "logprobs": True, "top_logprobs": 2}
    whole = server.chat(**fields)
    *chunks, last = server.chat(**fields, stream=True, stream_options={"include_usage": True})
    assert len({choice.message.content for choice in whole.choices}) == 3
    for index, choice in enumerate(whole.choices):
        parts = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert parts[0].delta.role == "assistant"
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        reasons = [part.finish_reason for part in parts]
        assert reasons == [None] * (len(parts) - 1) + [choice.finish_reason]
        streamed = [entry.bytes for p in parts if p.logprobs for entry in p.logprobs.content]
        assert streamed == [entry.bytes for entry in choice.logprobs.content]
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


def test_logprobs_spell_the_text_and_leave_out_the_end_token(server):
    outputs = {"structured_outputs": {"choice": ["猫", "犬"]}}
    answer = server.chat(logprobs=True, top_logprobs=20, seed=0, extra_body=outputs)
    entries = answer.choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == text_of(answer)
    assert len(entries) == answer.usage.completion_tokens - 1
    for entry in entries:  # The mask leaves so few tokens that these are all of them.
        assert sum(math.exp(top.logprob) for top in entry.top_logprobs) == pytest.approx(1, 1e-4)


@pytest.mark.parametrize("stream", [False, True])
def test_stop(server, script, stream):
    script("one, two. three")
    answer = server.chat(stop=["o. t", "zz"], stream=stream)
    text = "".join(c.choices[0].delta.content or "" for c in answer) if stream else text_of(answer)
    assert text == "one, tw"


def test_messages_in_every_spelling(server):
    plain = [{"role": "system", "content": "a\nb"}, *HELLO]
    parts = [{"role": "developer", "content": [{"type": "text", "text": t} for t in "ab"]}, *HELLO]
    answers = [server.chat(messages=messages, seed=0) for messages in (plain, parts)]
    assert text_of(answers[0]) == text_of(answers[1])


def test_models(server):
    assert [model.id for model in server.client.models.list()] == ["tiny"]
    assert server.client.models.retrieve("tiny").max_model_len == 2048
    with pytest.raises(openai.NotFoundError, match="this server has 'tiny', not 'gpt'"):
        server.chat(model="gpt")


def test_the_manuals_example(server, script, pytestconfig, capsys):
    page = (pytestconfig.rootpath / "docs" / "server.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"(?s)```python\n(.*?)```", page)
    script('{"name": "Ada", "age": 36}')
    exec(code.replace(":8000", f":{server.port}").replace('"any"', repr(server.key)), {})
    assert re.fullmatch("name='Ada' age=36\n[0-9]+\n", capsys.readouterr().out)


@pytest.mark.slow
def test_a_real_model_fills_in_a_type_and_calls_a_tool(smollm_server):
    class Person(pydantic.BaseModel):
        name: str
        age: int

    completions = smollm_server.client.chat.completions
    messages = [{"role": "user", "content": "As JSON: Ada is 36 years old."}]
    fields = {"model": "smollm", "messages": messages, "temperature": 0}
    person = completions.parse(**fields, response_format=Person).choices[0].message.parsed
    assert person == Person(name="Ada", age=36)

    tool = openai.pydantic_function_tool(Person)
    fields |= {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False}
    with completions.stream(**fields) as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    jsonschema.validate(json.loads(call.function.arguments), tool["function"]["parameters"])
    assert call.function.parsed_arguments.age == 36
