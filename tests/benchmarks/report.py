"""Measures what docs/performance.md shows, and writes it there.

    python tests/benchmarks/report.py [SECTION ...]

Each section stands in the page between two comments that carry its name. Run it on a quiet machine.
"""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import scaling
from paired import markdown
from replay import DATA, PERCENTILES, read_cases, replay, summarise

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "performance.md"
LLAMA_CPP = Path(os.environ.get("ENGINES", ROOT / ".venv-engines"), "llama-cpp")
TITLES = {
    "constrain": "constrain",
    "precomputed": "constrain, with `precompute`",
    "llguidance": "llguidance",
    "xgrammar": "XGrammar",
    "glrmask": "GLRMask",
    "outlines-core": "Outlines",
}
COLUMNS = {
    "Compile, median µs": ("compile", "p50"),
    "p99": ("compile", "p99"),
    "Step on first sight, mean µs": ("first", "mean"),
    "median": ("first", "p50"),
    "p99 ": ("first", "p99"),
    "Step again, mean µs": ("again", "mean"),
}


@functools.cache
def cases_of(name):
    return read_cases(DATA / name)


def ratio(value):
    return f"{value:,.1f}×" if value >= 1 else f"{value:.2f}×"


def speed_table(summary):
    engines = summary["engines"]
    figures = {
        name: [own[group][rank] for group, rank in COLUMNS.values()]
        for name, own in engines.items()
    }
    ours = figures.pop("constrain")
    rows = [["constrain", *(f"{value:,.1f}" for value in ours)]]
    for name, values in figures.items():
        pairs = zip(values, ours, strict=True)
        rows.append(
            [TITLES[name], *(f"{value:,.1f} ({ratio(value / own)})" for value, own in pairs)]
        )
    heading = f"{summary['timed']} of {summary['cases']} cases"
    return markdown([heading, *map(str.strip, COLUMNS)], rows)


def speed(cases, *peers):
    return speed_table(summarise(*replay(cases, ["constrain", *peers])))


def title_of(name):
    return TITLES[name].replace("`", "")


def plot(summary):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "steps"})
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    for panel, group, title in zip(
        panels, ("first", "again"), ("First sight", "Again"), strict=True
    ):
        for name, own in summary["engines"].items():
            times = [own[group][f"p{p:g}"] for p in PERCENTILES]
            width = 2.5 if name == "constrain" else 1.2
            panel.plot(range(len(times)), times, label=title_of(name), marker=".", linewidth=width)
        panel.set_xticks(range(len(PERCENTILES)), [f"{p:g}" for p in PERCENTILES])
        panel.set(title=title, xlabel="percentile of steps", yscale="log")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("µs for a mask and an accept")
    panels[0].yaxis.set_major_formatter("{x:,g}")
    panels[0].legend()
    figure.savefig(PAGE.with_name("steps.svg"), metadata={"Date": None, "Creator": None})


def all_peers():
    cases = cases_of("maskbench.jsonl.xz")[53::150]
    engines = ["constrain", "precomputed", "llguidance", "xgrammar", "glrmask"]
    summary = summarise(*replay(cases, engines))
    plot(summary)
    return speed_table(summary)


def outcomes(sets, engines, **limits):
    rows = []
    for title, (cases, any_order) in sets.items():
        summary = summarise(*replay(cases, engines, any_order, **limits))["engines"]
        counts = (f"{own['right']} / {own['too loose']}" for own in summary.values())
        rows.append([title, len(cases), *counts])
    return markdown(["Right / too loose", "Cases", *map(TITLES.get, engines)], rows)


def conformance():
    sets = {
        "MaskBench, every 100th": (cases_of("maskbench.jsonl.xz")[::100], False),
        "JSON Schema Test Suite, any key order": (cases_of("schema-suite.jsonl"), True),
        "Its formats": (cases_of("schema-formats.jsonl"), False),
        "Faults that users have reported": (cases_of("field-cases.jsonl"), False),
    }
    return outcomes(sets, ["constrain", "llguidance", "xgrammar", "outlines-core"], seconds=5)


def output_of(*command):
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode().strip()


def printed(*arguments):
    return output_of(sys.executable, *arguments)


def large():
    script = Path(__file__).with_name("large_cases.py")
    runs = {}
    for scale in ("1", "10"):
        cases = list(map(json.loads, printed(script, "--scale", scale).splitlines()))
        results, peaks = replay(cases, ["constrain"], seconds=10, gigabytes=2)
        runs[scale] = results["constrain"]
    rows = []
    for case, *pair in zip(cases, *runs.values(), strict=True):
        times = (f"{(run.compile_ns + sum(run.first_ns)) / 1e6:,.1f}" for run in pair)
        rows.append([f"`{case['name']}`", *times, pair[1].outcome])
    table = markdown(["Compile and all steps, ms", "scale 1", "scale 10", "outcome"], rows)
    peak = peaks["constrain"] >> 20
    return f"{table}\n\nOne process ran all of scale 10, with a peak of {peak} MiB."


def throughput():
    peer = ["--llama-cpp", LLAMA_CPP / "bin", "--gguf", LLAMA_CPP / "smollm2.gguf"]
    return printed("-m", "tests.benchmarks.throughput", *(peer if LLAMA_CPP.exists() else []))


SECTIONS = {
    "schemas": lambda: speed(cases_of("maskbench.jsonl.xz")[3::10], "llguidance"),
    "peers": all_peers,
    "grammars": lambda: speed(cases_of("grammars.jsonl"), "llguidance"),
    "regexes": lambda: speed(cases_of("regexes.jsonl"), "llguidance"),
    "conformance": conformance,
    "large": large,
    **{name: functools.partial(printed, scaling.__file__, name) for name in scaling.SECTIONS},
    "apply": lambda: printed("tests/benchmarks/apply_mask.py"),
    "processor": lambda: printed("tests/benchmarks/processor_step.py", "--passes", "3"),
    "quotes": lambda: printed("-m", "tests.benchmarks.quotes"),
    "vllm": lambda: output_of("tests/adapters/outside/run.sh", "bench-vllm"),
    "throughput": throughput,
    "tool-calls": lambda: printed("-m", "tests.benchmarks.tool_calls"),
    "isolation": lambda: printed("-m", "tests.benchmarks.isolation"),
    "slots": lambda: printed("-m", "tests.benchmarks.slots"),
    "speculation": lambda: printed("-m", "tests.benchmarks.speculation"),
}


def main():
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"no section is called {', '.join(unknown)}; there are {', '.join(SECTIONS)}")
    for name in sys.argv[1:] or SECTIONS:
        text = SECTIONS[name]()
        print(f"{name}\n\n{text}\n", flush=True)
        before, _, after = re.split(rf"<!-- /?{name} -->", PAGE.read_text())
        PAGE.write_text(f"{before}<!-- {name} -->\n\n{text}\n\n<!-- /{name} -->{after}")


if __name__ == "__main__":
    main()
