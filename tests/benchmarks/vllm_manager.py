"""Tool-calling requests through vLLM's own manager, with each of three back ends.

    tests/adapters/outside/run.sh bench-vllm

Each back end runs in a process of its own, as the switch is for a whole process, and they take
turns on each batch. Every request has its own tools, from tool-calls.jsonl, and writes its right
answer. vLLM's guidance back end takes only the older form of structural tag, so all three get that.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.benchmarks.paired import markdown

DATA = Path(__file__).parents[3] / "shared" / "data" / "tool-calls.jsonl"
# A special token, as llguidance needs. It takes the closing marker only as text.
MARKER = "<tool_call>"
BATCHES = 3
REPLY = "figures:"  # vLLM logs to the same stream.
TITLES = {"constrain": "constrain", "xgrammar": "XGrammar", "guidance": "llguidance"}


def write_model(folder):
    """A configuration beside Llama 3's tokenizer; the manager needs no weights."""
    from transformers import LlamaConfig, PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import TikTokenConverter

    from tests.vocabularies import llama3_encoding, package_file

    encoding = llama3_encoding()
    converter = TikTokenConverter(
        vocab_file=str(package_file("llama_models", "llama3/tokenizer.model")),
        pattern=encoding._pat_str,
        extra_special_tokens=[*[*encoding._special_tokens][:-1], MARKER],
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=converter.converted(), eos_token="<|eot_id|>"
    )
    tokenizer.save_pretrained(folder)
    config = LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id)
    config.architectures = ["LlamaForCausalLM"]
    config.save_pretrained(folder)


def cases():
    """Each request's body, and the text of its answer."""
    for line in DATA.read_text().splitlines():
        case = json.loads(line)
        schemas = {
            tool["function"]["name"]: tool["function"]["parameters"] for tool in case["tools"]
        }
        begin = '<tool_call>\n{{"name": "{}", "arguments": '.format
        structures = [
            {"begin": begin(name), "schema": schema, "end": "}\n</tool_call>"}
            for name, schema in schemas.items()
        ]
        calls = []
        for answer in case["answers"]:
            [(name, options)] = answer.items()
            given = [key for key in schemas[name]["properties"] if options.get(key, [""])[0] != ""]
            arguments = json.dumps({key: options[key][0] for key in given}, ensure_ascii=False)
            calls.append(f"{begin(name)}{arguments}}}\n</tool_call>")
        tag = {"type": "structural_tag", "structures": structures, "triggers": ["<tool_call>"]}
        yield {"response_format": tag}, "\n".join(calls)


def is_valid(body, text):
    """Some answers list options inside an object, and so are no instance as they stand."""
    import jsonschema

    schemas = {own["begin"]: own["schema"] for own in body["response_format"]["structures"]}
    for call in text.split("\n</tool_call>")[:-1]:
        [begin] = (begin for begin in schemas if begin in call)
        value = json.loads(call.partition(begin)[2][:-1])
        if "{" in json.dumps(list(value.values())):
            return False
        if not jsonschema.Draft202012Validator(schemas[begin]).is_valid(value):
            return False
    return True


def serve(backend, folder, count):
    """Measures a batch for each number that it reads."""
    os.environ["CONSTRAIN_VLLM"] = str(int(backend == "constrain"))
    from tests.adapters.outside.vllm_requests import Server

    server = Server(folder, backend="auto" if backend == "constrain" else backend)
    warm, *valid = (case for case in cases() if is_valid(*case))
    assert server.writes(server.start(**warm[0]), warm[1])
    print(REPLY, "[]", flush=True)
    for line in sys.stdin:
        chosen = valid[int(line) :: BATCHES][:count]
        first, again = measure(server, backend, chosen), measure(server, backend, chosen)
        print(REPLY, json.dumps([first[0], again[0], *first[1:]]), flush=True)


def reply_of(process):
    line = next(line for line in process.stdout if line.startswith(REPLY))
    return json.loads(line.removeprefix(REPLY))


def measure(server, backend, chosen):
    firsts, running, refused = [], [], 0
    for body, text in chosen:
        # vLLM validates in another process, so here that must not fill any cache.
        params = server.chat(**body).to_sampling_params(256, {})
        params.update_from_generation_config({}, server.tokenizer.eos_token_id)
        params.structured_outputs._backend = backend
        began = time.perf_counter()
        try:
            request = server.ready(server.submit(params))
        except (ValueError, RuntimeError) as error:
            print(backend, "refuses:", error, file=sys.stderr)
            refused += 1
            continue
        server.masks([request])
        firsts.append(time.perf_counter() - began)
        running.append((request, [*server.encode(text), server.tokenizer.eos_token_id]))
    masking = accepting = masks = 0
    while running:
        requests = {request.request_id: request for request, _ in running}
        names, began = list(requests), time.perf_counter()
        server.manager.grammar_bitmask(requests, names, {})
        masking += time.perf_counter() - began
        steps = [(request, [tokens.pop(0)]) for request, tokens in running]
        for request, token in steps:
            request.append_output_token_ids(token)
        began = time.perf_counter()
        taken = [server.manager.accept_tokens(request, token) for request, token in steps]
        accepting += time.perf_counter() - began
        refused += taken.count(False)
        masks += len(running)
        running = [pair for pair, fits in zip(running, taken, strict=True) if fits and pair[1]]
    return [
        masking / masks * 1e6,
        accepting / masks * 1e6,
        statistics.median(firsts) * 1e3,
        refused,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=128)
    parser.add_argument("--only", nargs=2, metavar=("BACKEND", "FOLDER"), help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only:
        return serve(*args.only, args.requests)
    runs = {backend: [] for backend in TITLES}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        write_model(folder)
        command = [sys.executable, "-m", __spec__.name, f"--requests={args.requests}", "--only"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = {
            backend: stack.enter_context(subprocess.Popen([*command, backend, folder], **pipes))
            for backend in TITLES
        }
        for process in processes.values():
            reply_of(process)
        for batch in range(BATCHES):
            for backend, process in processes.items():
                print(batch, file=process.stdin, flush=True)
                runs[backend].append(reply_of(process))
                print(backend, runs[backend][-1], file=sys.stderr)
    figures = {
        backend: [*np.mean(own, 0)[:-1], sum(run[-1] for run in own)]
        for backend, own in runs.items()
    }
    rows = [
        [
            TITLES[backend],
            *(
                f"{value:,.1f}" + f" ({value / ours:.2f}×)" * (backend != "constrain")
                for value, ours in zip(own[:-1], figures["constrain"], strict=False)
            ),
            own[-1],
        ]
        for backend, own in figures.items()
    ]
    columns = ["A mask, mean µs", "Seen before", "An accept", "To the first mask, median ms"]
    print(markdown([f"{args.requests} requests", *columns, "Refused"], rows))


if __name__ == "__main__":
    main()
