"""Reporting for the benchmarks, whose contenders take turns."""

import math
import statistics


def median_with_interval(ratios):
    """The 95% interval is that of the sign test, which takes six pairs or more."""
    ratios, count = sorted(ratios), len(ratios)
    tails = [sum(math.comb(count, k) for k in range(out + 1)) / 2**count for out in range(count)]
    median = f"{statistics.median(ratios):.3f}"
    out = sum(tail <= 0.025 for tail in tails) - 1
    return median if out < 0 else f"{median} ({ratios[out]:.3f} to {ratios[-1 - out]:.3f})"


def markdown(header, rows):
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def print_table(title, columns, rows):
    print(f"\n{title}\n\n{markdown(columns, rows)}", flush=True)
