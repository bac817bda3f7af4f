"""Engines for the tests. torch is imported only by the tests that use one."""

import contextlib

import pytest


@pytest.fixture(scope="session")
def tiny_model_dir(tmp_path_factory):
    from tests.engine.tiny import tiny_model, tiny_tokenizer

    folder = tmp_path_factory.mktemp("tiny-model")
    tiny_model().save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_engine(tiny_model_dir):
    from constrain.engine import Engine

    with Engine(tiny_model_dir, device="cpu") as engine:
        yield engine


@pytest.fixture(scope="session")
def smollm():
    from constrain.engine import Engine

    with Engine("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu") as engine:
        yield engine


@pytest.fixture
def make_engine():
    """Makes engines on a model object, by default the tiny Llama, and closes them afterwards."""
    from constrain.engine import Engine
    from tests.engine.tiny import tiny_model, tiny_tokenizer

    with contextlib.ExitStack() as stack:

        def make(model=None, **options):
            options.setdefault("tokenizer", tiny_tokenizer())
            return stack.enter_context(Engine(tiny_model() if model is None else model, **options))

        yield make
