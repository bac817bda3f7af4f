#!/usr/bin/env python3
"""Replay the JSON Schema data sets, and compare with the baseline, which may only improve.

The baseline names each case that is refused or too strict. Any other case that isn't right fails
the run, as does any that is too loose, hangs or crashes. `--update` drops those that are now right.
"""

from __future__ import annotations

import argparse
import json
from collections import Counter
from pathlib import Path

from replay import DATA, Worker, read_cases

BASELINE = Path(__file__).with_name("conformance.json")
SECONDS, GIGABYTES = 60, 4


def misses(cases: list[dict], any_order: bool) -> dict[str, str]:
    """The outcome of each case that isn't right."""
    worker = Worker("constrain", any_order, SECONDS, GIGABYTES)
    outcomes = {case["name"]: worker.run(case).outcome for case in cases}
    worker.process.kill()
    return {name: outcome for name, outcome in sorted(outcomes.items()) if outcome != "right"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the data sets")
    parser.add_argument("--update", action="store_true", help="record an improvement")
    args = parser.parse_args()
    if not args.data.is_dir():
        raise SystemExit(f"the data sets are not in {args.data}; give their folder with --data")

    baseline, worse = json.loads(BASELINE.read_text()), []
    print("| Data | Key order | Cases | Right | Refused | Too strict | Too loose or failed |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for run in baseline:
        cases = [c for c in read_cases(args.data / run["data"]) if c["kind"] == "json_schema"]
        found = misses(cases, run["order"] == "any")
        counts = Counter(found.values())
        refused, strict = counts.pop("refused", 0), counts.pop("too strict", 0)
        right = len(cases) - len(found)
        print(
            f"| {run['data']} | {run['order']} | {len(cases):,} | {right:,} "
            f"({right / len(cases):.1%}) | {refused} | {strict} | {counts.total()} |",
            flush=True,
        )
        worse += [
            f"{run['data']}, {run['order']} order, {name}: {outcome}"
            for name, outcome in found.items()
            if name not in run["misses"] or outcome not in ("refused", "too strict")
        ]
        run.update(cases=len(cases), right=right, misses=found)
    if worse:
        raise SystemExit("\n".join(["Worse than the baseline:", *worse]))
    if args.update:
        BASELINE.write_text(json.dumps(baseline, indent=1) + "\n")


if __name__ == "__main__":
    main()
