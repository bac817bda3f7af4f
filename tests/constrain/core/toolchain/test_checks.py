"""Each run-time check lets the last valid access through, and stops the first invalid one."""

import ctypes
import faulthandler
import inspect
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from constrain.core.toolchain import build, library
from constrain.core.toolchain.target import Target
from tests.constrain.core.toolchain import faulty_kernels

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

BUFFER = ctypes.create_string_buffer(16)
ADDRESS = ctypes.addressof(BUFFER)
POINTER, SPAN = "pointer out of bounds at faulty_kernels.py:", "outside every live region"


def compiled(checked):
    target = Target.from_environment()._replace(checked=checked)
    return library.link(build.build(faulty_kernels.__name__, target), target)


@pytest.fixture(scope="module")
def checked():
    return compiled(checked=True)


def exit_code(function, args):
    def call():
        faulthandler.disable()
        function(*args)

    child = multiprocessing.get_context("fork").Process(target=call)
    child.start()
    child.join()
    return child.exitcode


def test_an_error_status_ends_the_process_in_the_normal_build_too(capfd):
    normal = compiled(checked=False)
    assert normal.range_step(3) == 18
    assert exit_code(normal.range_step, [0]) == -signal.SIGABRT
    assert "the kernel range_step at faulty_kernels.py:" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "valid", "invalid", "message"),
    [
        ("division", [1], [0], "the kernel division"),
        ("vector_index", [99], [100], "index out of bounds at faulty_kernels.py:"),
        ("vector_index", [0], [-1], "index out of bounds"),
        ("pointer_read", [99], [100], POINTER),
        ("pointer_read", [0], [-1], POINTER),
        ("pointer_write", [99], [100], POINTER),
        ("pointer_into_another_vector", [0], [1], POINTER),
        ("pointer_after_growth", [100], [101], POINTER),
        ("byte_set", [3], [4], POINTER),
        ("record_view", [392], [393], "record out of bounds at faulty_kernels.py:"),
        ("frees", [1], [2], SPAN),
        ("copy_from", [400], [401], SPAN),
        ("copy_to", [400], [401], SPAN),
        ("fill", [400], [401], SPAN),
        ("fill", [0], [-1], SPAN),
        *[("simd", [size, 32 * size], [size, 32 * size - 1], SPAN) for size in (1, 2, 4, 8)],
        ("bytes_argument", [b"abc", 2], [b"abc", 3], POINTER),
        ("bytearray_argument", [bytearray(3), 2], [bytearray(3), 3], POINTER),
        ("borrowed", [ADDRESS, 7, 0], [ADDRESS, 8, 0], POINTER),
        ("borrowed", [ADDRESS, 0, 0], [ADDRESS, 0, 1], POINTER),
    ],
)
def test_a_checked_build_stops_at_the_mistake(checked, capfd, name, valid, invalid, message):
    assert exit_code(getattr(checked, name), valid) == 0
    assert exit_code(getattr(checked, name), invalid) == -signal.SIGABRT
    assert message in capfd.readouterr().err


def test_the_message_names_the_line(checked, capfd):
    lines, first = inspect.getsourcelines(faulty_kernels.pointer_after_growth)
    exit_code(checked.pointer_after_growth, [101])
    assert f"faulty_kernels.py:{first + len(lines) - 1}\n" in capfd.readouterr().err


def run_checked(*args):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    return subprocess.run([sys.executable, *args], env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_a_checked_core_stops_at_an_index_out_of_bounds():
    done = run_checked(
        "-c",
        "from constrain import *; m = Regex('a').compile(Vocabulary([b'a', None], eos_token_ids=1))"
        ".matcher(); m._state = 99; m.can_stop",
    )
    assert done.returncode != 0 and "index out of bounds" in done.stderr


@pytest.mark.slow
def test_the_properties_hold_in_a_checked_core():
    core = Path(__file__).parents[1]
    chosen = "(bytes_allow or finishes_in_time or lacks or guards) and not toolchain"
    done = run_checked("-m", "pytest", "-qs", core, "-k", chosen)
    assert done.returncode == 0, done.stdout + done.stderr
