"""Engines for the tests. torch is imported only by the tests that use one.

With ENGINE_RUNNER=gguf, the same tests run on llama.cpp: each model is first written as GGUF.
"""

import contextlib
import itertools
import logging
import os

import pytest

ON_GGUF = os.environ.get("ENGINE_RUNNER") == "gguf"
transformers_only = pytest.mark.skipif(ON_GGUF, reason="it tests the transformers runner itself")


@pytest.fixture(scope="session", autouse=True)
def _failure_log():
    """Every error that an engine of this process logs. Each failed pass is one."""
    records = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = records.append
    handler.addFilter(lambda record: record.module == "loop")
    logging.getLogger("constrain.engine").addHandler(handler)
    yield records
    logging.getLogger("constrain.engine").removeHandler(handler)


@pytest.fixture(autouse=True)
def _no_failed_passes(_failure_log):
    """The engine recovers from a failed pass, so right results alone don't rule one out."""
    yield
    failures = [logging.Formatter().format(record) for record in _failure_log]
    _failure_log.clear()
    assert not failures, f"{len(failures)} failed passes. The first: {failures[0]}"


@pytest.fixture
def provokes_failed_passes(_no_failed_passes, _failure_log):
    """For a test that makes a pass fail on purpose. Gives the log records."""
    yield _failure_log
    assert _failure_log, "no pass failed"
    _failure_log.clear()


@pytest.fixture(scope="session")
def tiny_model_dir(tmp_path_factory):
    from tests.engine.tiny import tiny_model, tiny_tokenizer

    folder = tmp_path_factory.mktemp("tiny-model")
    tiny_model().save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def as_gguf(tmp_path_factory):
    """Writes a tiny model as a GGUF file, and gives its path."""
    pytest.importorskip("llama_cpp", reason="`make test-gguf` installs llama-cpp-python")
    from tests.engine.tiny_gguf import write_gguf

    folder, numbers = tmp_path_factory.mktemp("gguf"), itertools.count()
    return lambda model, **options: write_gguf(folder / f"{next(numbers)}.gguf", model, **options)


@pytest.fixture(scope="session")
def tiny_engine(request):
    from constrain.engine import Engine
    from tests.engine.tiny import tiny_model

    fixture = request.getfixturevalue
    source = fixture("as_gguf")(tiny_model()) if ON_GGUF else fixture("tiny_model_dir")
    with Engine(source, device="cpu") as engine:
        yield engine


@pytest.fixture(scope="session")
def smollm():
    from constrain.engine import Engine

    source = os.environ["SMOLLM2_GGUF"] if ON_GGUF else "HuggingFaceTB/SmolLM2-135M-Instruct"
    with Engine(source, device="cpu") as engine:
        yield engine


@pytest.fixture
def make_engine(request):
    """Makes engines on a model object, by default the tiny Llama, and closes them afterwards."""
    from constrain.engine import Engine
    from tests.engine.tiny import tiny_model, tiny_tokenizer

    with contextlib.ExitStack() as stack:

        def make(model=None, **options):
            model = tiny_model() if model is None else model
            if not ON_GGUF:
                options.setdefault("tokenizer", tiny_tokenizer())
                return stack.enter_context(Engine(model, **options))
            if {"tokenizer", "dtype", "device"} & options.keys():
                pytest.skip("these options are for transformers models")
            write = request.getfixturevalue("as_gguf")
            if "draft_model" in options:
                options["draft_model"] = write(options["draft_model"])
            return stack.enter_context(Engine(write(model), **options))

        yield make
