"""`apply_mask` beside XGrammar's CPU kernel, on one row of 128,256 logits, on one thread.

python tests/benchmarks/apply_mask.py
"""

import time

import numpy as np
import torch
import xgrammar
from contenders import SIZE

import constrain

REPEATS = 500
ALLOWED = {"all": 1, "dense (99%)": 0.99, "half": 0.5, "sparse (0.1%)": 0.001}
KERNELS = (constrain.apply_mask, xgrammar.apply_token_bitmask_inplace)


def medians(logits, mask):
    """Microseconds for each kernel. They take turns, and must agree."""
    times = [[] for _ in KERNELS]
    results = [logits.clone() for _ in KERNELS]
    for _ in range(REPEATS):
        for kernel, result, own in zip(KERNELS, results, times, strict=True):
            result.copy_(logits)
            start = time.perf_counter_ns()
            kernel(result, mask)
            own.append((time.perf_counter_ns() - start) / 1000)
    assert torch.equal(*results)
    return np.median(times, axis=1)


def main():
    torch.set_num_threads(1)
    print("| Logits | Tokens allowed | constrain | XGrammar | Ratio |")
    print("|---|---|---|---|---|")
    for dtype in ("float32", "bfloat16"):
        for name, share in ALLOWED.items():
            allowed = np.random.default_rng(0).random((1, SIZE)) < share
            mask = torch.from_numpy(np.packbits(allowed, axis=1, bitorder="little").view(np.int32))
            ours, theirs = medians(torch.randn(1, SIZE).to(getattr(torch, dtype)), mask)
            print(f"| {dtype} | {name} | {ours:.1f} µs | {theirs:.1f} µs | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
