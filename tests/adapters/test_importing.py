import subprocess
import sys

import pytest

from constrain import Regex
from constrain.adapters import exllamav2, exllamav3, llama_cpp, mlx_lm, sglang, tensorrt_llm, vllm

A = Regex("a")
USES = {
    "llama_cpp": ("llama-cpp-python", lambda: llama_cpp.logits_processor(A, None)),
    "mlx": ("mlx-lm", lambda: mlx_lm.logits_processor(A, None)),
    "vllm": ("vllm", lambda: vllm.LogitsProcessor),
    "sglang": ("sglang", sglang.register),
    "exllamav2": ("exllamav2", lambda: exllamav2.make_filter(A, None, None)),
    "exllamav3": ("exllamav3", lambda: exllamav3.make_filter(A, None)),
    "tensorrt_llm": ("tensorrt-llm", lambda: tensorrt_llm.logits_processor(A, None)),
}


def test_no_adapter_imports_its_engine_or_torch():
    engines = {*USES, "torch", "transformers", "outlines_core", "interegular"}
    script = f"""
import importlib, pkgutil, sys, constrain.adapters as adapters
found = [module.name for module in pkgutil.iter_modules(adapters.__path__)]
for name in found:
    importlib.import_module("constrain.adapters." + name)
print("vllm" in found, {engines!r} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "True set()\n", done.stderr


@pytest.mark.parametrize("package", USES)
def test_a_missing_engine_is_named(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    distribution, use = USES[package]
    with pytest.raises(ModuleNotFoundError, match=f"pip install '{distribution}>="):
        use()


@pytest.mark.parametrize("package", sorted(USES.keys() - {"tensorrt_llm"}))
def test_a_version_without_the_interface_is_named(package, monkeypatch, tmp_path):
    distribution, use = USES[package]
    for folder in (package, f"{distribution.replace('-', '_')}-0.0.1.dist-info"):
        (tmp_path / folder).mkdir()
    (tmp_path / package / "__init__.py").touch()
    (tmp_path / folder / "METADATA").write_text(f"Name: {distribution}\nVersion: 0.0.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        with pytest.raises(ImportError, match=rf"{distribution} 0\.0\.1 lacks the interface"):
            use()
    finally:
        sys.modules.pop(package, None)
