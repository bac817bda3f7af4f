"""Python types, quotes and examples on the command line."""

import json
import sys
from pathlib import Path

import pytest

import constrain
from constrain.engine.cli.extracting import _read_examples
from constrain.engine.inputs.text import InputError
from tests.engine.cli.test_batch import read_rows, write_rows

MODULE = """
from typing import Annotated
from pydantic import AfterValidator, BaseModel, Field
from constrain import Quote

class Pet(BaseModel):
    name: Annotated[Quote, Field(max_length=9)]

class Story(BaseModel):
    text: Annotated[str, Field(pattern="^[a-z]*$")]
    end: Annotated[str, Field(min_length=1)]

def never(_):
    raise ValueError("never")

Hopeless = Annotated[bool, AfterValidator(never)]
"""
EXAMPLES = [{"text": "a cat called Tom", "value": {"name": "Tom"}}]


@pytest.fixture(autouse=True)
def _types(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    Path("pets.py").write_text(MODULE)
    write_rows("examples.jsonl", EXAMPLES)
    write_rows("in.jsonl", [{"text": "the red cat", "age": 3}, {"text": "Zoë ran", "age": None}, 5])
    yield
    sys.modules.pop("pets", None)


@pytest.fixture
def generate(cli, tiny_model_dir):
    return lambda *argv: cli("generate", "--model", tiny_model_dir, *argv)


@pytest.fixture
def batch(cli, tiny_model_dir):
    common = ["in.jsonl", "-o", "out.jsonl", "--model", tiny_model_dir, "--template", "{text}"]
    return lambda *argv: cli("batch", *common, *argv)


def test_generate_extracts_quotes_with_examples_in_any_format(generate):
    Path("examples.csv").write_text('text,value\na cat called Tom,"{""name"": ""Tom""}"\n')
    flags = ["the red cat", "--spans", "--confidence", "--html", "page.html"]
    first = generate("--schema", "pets:Pet", "--examples", "examples.jsonl", *flags)
    assert first == generate("--schema", "pets.py:Pet", "--examples", "examples.csv", *flags)
    found = json.loads(first.out)
    assert "the red cat"[slice(*found["spans"]["/name"])] == found["value"]["name"]
    assert 0 <= found["confidence"]["/name"] <= 1 and "<mark" in Path("page.html").read_text()
    assert json.loads(generate("--schema", "pets:Pet", "cat").out) == {"name": "cat"}


@pytest.mark.parametrize("flags", [[], ["--extract"]], ids=str)
def test_a_value_that_a_validator_rejects_is_an_error(generate, batch, flags):
    status, _, err = generate("--schema", "pets:Hopeless", "a", *flags)
    assert status == 1 and "never" in err
    assert "3 with an error" in batch("--schema", "pets:Hopeless", *flags).err
    row = read_rows("out.jsonl")[0]
    assert row["value"] is None and "never" in row["error"] and row["text"] in ("true", "false")


def test_a_batch_writes_spans_confidences_and_columns_and_resumes(batch):
    flags = ["--schema", "pets:Pet", "--examples", "examples.jsonl", "--spans", "--confidence"]
    flags += ["--keep", "age", "--keep", "text"]
    assert batch(*flags).err.endswith("3 rows, 1 with an error.\n")
    *good, bad = rows = read_rows("out.jsonl")
    assert [row["columns"]["age"] for row in rows] == [3, None, None]
    for row in good:
        assert row["columns"]["text"][slice(*row["spans"]["/name"])] == row["value"]["name"]
        assert list(row["confidence"]) == ["/name"] and list(row) == list(bad)
    Path("out.jsonl").write_text(Path("out.jsonl").read_text().splitlines(keepends=True)[0])
    assert "1 of 3 rows are done" in batch(*flags).err
    assert [row["value"] for row in read_rows("out.jsonl")] == [row["value"] for row in rows]
    write_rows("examples.jsonl", EXAMPLES * 2)
    assert "another extraction" in batch(*flags).err


@pytest.mark.parametrize("flags", [[], ["--extract"]], ids=str)
def test_the_summary_counts_rows_that_were_cut(batch, flags):
    for _ in range(2):  # The second run only reads the lines.
        summary = batch("--schema", "pets:Story", "--max-tokens", 18, *flags).err
        assert summary.endswith("2 cut short by --max-tokens.\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--schema", "pets:Dog"], "pets has no Dog"),
        (["--schema", "nowhere:Pet"], "No module named 'nowhere'"),
        (["--schema", "nowhere.py:Pet"], "there is no file nowhere.py"),
        (["--schema", "pets:never"], "expected a schema"),
        (["--schema", "pets:Pet", "--temperature", 0.5], "--temperature is not for extraction"),
        (["--schema", "pets:Pet", "--system", "Hi"], "use --instructions"),
        (
            ["--schema", "pets:Pet", "--examples", "in.jsonl"],
            "in.jsonl, row 1: line 1: no column 'value'",
        ),
        (["--schema", "pets:Pet", "--examples", "none.csv"], "none.csv: No such file"),
        (["--schema", "pets:Pet", "--no-extract", "--spans"], "doesn't go with --no-extract"),
        (["--regex", "a", "--spans"], "--spans needs a --schema"),
    ],
)
def test_a_mistake_is_named(generate, flags, message):
    assert message in generate("a", *flags).refusal


def test_check_takes_a_type_and_a_source(cli):
    assert cli("check", "pets:Pet").status == 0
    for name, status in (("Tom", 0), ("Tim", 1)):
        text = json.dumps({"name": name})
        assert cli("check", "pets:Pet", "--source", "a Tom", "--text", text).status == status


def read_examples(name, content, schema):
    Path(name).write_bytes(content.encode())
    return _read_examples(Path(name), None, constrain.JsonSchema(schema))


@pytest.mark.parametrize(
    ("content", "schema", "value"),
    [
        ('\ufeffText;Value\r\nZoë;"{""age"": 3}"\r\n;\r\n', {"type": "object"}, {"age": 3}),
        ("text,value\nZoë,cat\n", {"enum": ["cat", "dog"]}, "cat"),
        ('text,value\nZoë,"""cat"""\n', {"enum": ["cat", "dog"]}, "cat"),
        ("text,value\nZoë,3\n", {"enum": [3, 4]}, 3),
    ],
)
def test_examples_are_read_as_a_spreadsheet_saves_them(content, schema, value):
    assert read_examples("saved.csv", content, schema) == [("Zoë", value)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,value\n,{}\n", "row 1: `text` is empty"),
        ("a.csv", "text,value\nTom,{}\nZoë,\n", "row 2: in `value`: the cell is empty"),
        ("a.csv", "text,value\nTom,{'age': 3}\n", "in `value`: .* straight double quotes"),
        ("a.jsonl", '{"text": "Tom", "value": {"age": NaN}}', "row 1: in `value`: NaN"),
        ("a.json", '[{"text": "Tom", "value": {"age": [Infinity]}}]', "Infinity are not JSON"),
    ],
)
def test_a_gap_in_the_examples_is_named(name, content, message):
    with pytest.raises(InputError, match=message):
        read_examples(name, content, {"type": "object"})
