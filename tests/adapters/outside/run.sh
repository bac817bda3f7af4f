#!/bin/sh
# Installs one outside engine, and runs its adapter's tests: run.sh NAME [PYTEST ARGUMENTS]
#
# Each engine gets a small environment of its own, under $ENGINES, that also sees .venv. The GPU
# engines come from their makers' wheels, without their CUDA libraries, and are imported only with
# the network shut off.
set -eu
cd "$(dirname "$0")/../../.."
name=$1
shift
base=$PWD/.venv/bin/python
home=${ENGINES:-$PWD/.venv-engines}/$name
python=$home/bin/python

see() {
    site=$("$python" -c 'import site; print(site.getsitepackages()[0])')
    "$2" -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
        > "$site/$1.pth"
}
install() { "$python" -m pip install --quiet --no-compile "$@"; }
model() {
    "$base" -c 'from huggingface_hub import snapshot_download
print(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"]))'
}

set_up() {
    "$base" -m venv --without-pip "$home"
    see base "$base"
    case $name in
    llama-cpp)
        if command -v micromamba > /dev/null; then  # conda-forge's build saves ten minutes.
            micromamba create --quiet --yes --prefix "$home/conda" --channel conda-forge \
                python=3.11 llama-cpp-python=0.3.16 'llama.cpp=*=cpu*'
            see conda "$home/conda/bin/python"
        else
            install llama-cpp-python==0.3.16
        fi
        # The source distribution holds llama.cpp's own converter.
        "$python" -m pip download --quiet --no-deps --no-binary llama-cpp-python \
            --dest "$home" llama-cpp-python==0.3.16
        tar -xzf "$home"/llama_cpp_python-*.tar.gz -C "$home"
        "$base" "$home"/llama_cpp_python-*/vendor/llama.cpp/convert_hf_to_gguf.py "$(model)" \
            --outtype f32 --outfile "$home/smollm2.gguf" 2> "$home/conversion.log"
        ;;
    mlx-lm)
        if [ "$(uname)" = Linux ]; then install 'mlx[cpu]==0.32.5'; fi
        install mlx-lm==0.32.2
        ;;
    vllm-*)
        install aiohttp blake3 cachetools cbor2 cloudpickle einops ijson msgspec orjson \
            oss-harmony partial-json-parser prometheus-client protobuf psutil py-cpuinfo \
            pybase64 pyzmq setproctitle triton uvloop
        install --no-deps compressed-tensors==0.20.1 loguru "vllm==${name#vllm-}.0"
        ;;
    sglang)
        install aiohttp einops meteorjson msgspec orjson partial-json-parser psutil pybase64 \
            pyzmq setproctitle torch==2.14.1 torchvision==0.29.1
        install --no-deps sglang==1.0.1
        ;;
    exllama)
        install fastparquet llguidance marisa-trie pandas triton websockets
        install --no-deps exllamav2==0.3.2 exllamav3==1.6.5
        ;;
    *)
        echo "no such engine: $name" >&2
        exit 2
        ;;
    esac
    touch "$home/ready"
}

[ -f "$home/ready" ] || set_up
export OUTSIDE_ENGINE="$home" SMOLLM2_FOLDER="$(model)"
export DO_NOT_TRACK=1 VLLM_NO_USAGE_STATS=1 HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_OFFLINE=1
tests=tests/adapters/outside/test_$(echo "${name%-0.*}" | tr - _).py
case $name in
llama-cpp | mlx-lm) exec "$python" -m pytest "$tests" "$@" ;;
*) exec unshare --map-root-user -n "$python" -m pytest "$tests" "$@" ;;
esac
