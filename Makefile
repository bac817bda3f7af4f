PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-outside test-clients test-numba test-minimums lint conformance bench fuzz gpu-check

demo: .venv/.engine
	$(BIN)/python examples/extract.py

test: .venv/.dev
	$(BIN)/python -m compileall -q constrain engine adapters
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

test-slow: .venv/.dev
	$(BIN)/pytest -m slow

# Ray and lm-eval are large, so they get an environment of their own.
test-outside: .venv/outside/.done
	.venv/outside/bin/pytest -m slow tests/engine -k 'test_ray or test_lm_eval'

.venv/outside/.done: pyproject.toml
	$(PYTHON) -m venv .venv/outside
	.venv/outside/bin/pip install --quiet --editable '.[dev,ray]' 'lm-eval[api]' accelerate
	touch $@

# The real agent clients against the server, on loopback. They get an environment of their own.
test-clients: .venv/.dev
	tests/clients/run.sh

# Builds the core from an empty cache, on the oldest and the newest numba that are allowed.
test-numba: .venv/.dev
	tests/versions/run.sh numba-oldest $(TESTS)
	tests/versions/run.sh numba-newest $(TESTS)

# The tests, on the lower bounds in pyproject.toml.
test-minimums: .venv/.dev
	tests/versions/run.sh minimums $(TESTS)

# JSON Schema's data sets, against a baseline that may only improve.
conformance: .venv/.dev
	$(BIN)/python tests/benchmarks/conformance.py

# Rewrites the tables and the plot of docs/performance.md. llama.cpp is there after test-llama-cpp.
bench: .venv/.peers
	$(BIN)/python tests/benchmarks/report.py $(SECTIONS)

# Tests and measures a GPU with the Python at hand, and installs nothing. TINY=1 runs on a CPU.
gpu-check:
	$(PYTHON) tests/gpu/check.py $(if $(TINY),--tiny)

# The property tests, on many seeds, in a core that checks every index.
fuzz: .venv/.dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -m slow tests/constrain

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.engine: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[demo]'
	touch $@

# These are here for their vocabularies and chat templates, so their pins are left out.
.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps llama-models mistral-common trl==1.20.0
	touch $@

.venv/.peers: .venv/.dev
	$(BIN)/pip install --quiet llguidance glrmask apache-tvm-ffi matplotlib
	$(BIN)/pip install --quiet --no-deps xgrammar
	touch $@

# The adapters of engines that CI does not install.
ENGINE_TESTS := test-llama-cpp test-mlx-lm test-sglang test-exllama
.PHONY: test-engines test-gguf test-vllm $(ENGINE_TESTS)

test-engines: $(ENGINE_TESTS) test-vllm

$(ENGINE_TESTS): test-%: .venv/.dev
	tests/adapters/outside/run.sh $*

# The engine's tests on llama.cpp: conda-forge's build, and PyPI's newest, which pip compiles.
test-gguf: .venv/.dev
	ENGINE_RUNNER=gguf tests/adapters/outside/run.sh llama-cpp
	ENGINE_RUNNER=gguf tests/adapters/outside/run.sh llama-cpp-0.3.38

test-vllm: .venv/.dev
	tests/adapters/outside/run.sh vllm-0.33
	tests/adapters/outside/run.sh vllm-0.35
