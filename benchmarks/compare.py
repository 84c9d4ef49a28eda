"""`make compare`: hi against native llama.cpp, on the same files and threads.

The engines take turns, each run in a new process, and each ratio is the median of the rounds'
ratios, so that a machine whose speed drifts treats both alike. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import llama_cpp
from hi import _hi
from hi.cli.progress import Bars
from hi.config.paths import cache_dir
from hi.local import store

PREFILL, DECODE = 512, 128
LEAST_SPEED, MOST_MEMORY = 0.9, 1.15


class Run(NamedTuple):
    prefill: float
    decode: float
    memory: float


LABELS = (f"prefill of {PREFILL}, tokens/s", f"decode of {DECODE}, tokens/s", "peak memory, MiB")


def measure(*command: object) -> Run:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    prefill, decode = (test["avg_ts"] for test in json.loads(output))
    return Run(prefill, decode, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def quantized(source: Path, quant: str, programs: Path, folder: Path) -> Path:
    path = folder / f"{source.parent.name}-{quant}.gguf"
    if not path.exists():
        print(f"quantizing to {quant}", file=sys.stderr)
        partial = path.with_suffix(".partial")
        command = [str(programs / "llama-quantize"), str(source), str(partial), quant]
        subprocess.run(command, check=True, capture_output=True)
        partial.rename(path)
    return path


def report(quant: str, ours: Sequence[Run], theirs: Sequence[Run]) -> bool:
    """Prints three rows of the table, and returns whether they meet their targets."""
    met = []
    for i, label in enumerate(LABELS):
        ratios = [a[i] / b[i] for a, b in zip(ours, theirs, strict=True)]
        is_memory = Run._fields[i] == "memory"
        met.append(median(ratios) <= MOST_MEMORY if is_memory else median(ratios) >= LEAST_SPEED)
        target = f"at most {MOST_MEMORY}" if is_memory else f"at least {LEAST_SPEED}"
        figures = (f"{median(r[i] for r in runs):.{1 - is_memory}f}" for runs in (ours, theirs))
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        cells = quant, label, *figures, ratio, target + ("" if met[-1] else ": MISSED")
        print(f"| {' | '.join(cells)} |", flush=True)
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--quants", nargs="+", default=["Q4_K_M", "Q8_0"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=0, help="default: as hi chooses")
    args = parser.parse_args()

    cache = cache_dir(os.environ)
    (folder := cache / "bench").mkdir(parents=True, exist_ok=True)
    programs = llama_cpp.build(folder)
    source = store.pull(f"{args.model}:F16", cache, Bars())
    paths = {quant: quantized(source, quant, programs, folder) for quant in args.quants}
    # The reference backend copies no weights. A child's peak memory starts from its parent's.
    engine = _hi.Engine(_hi.Model(source), backend="cpu-reference", threads=args.threads)
    threads = engine.stats()["threads"]

    print(f"\n{args.model}, {threads} threads, {_hi.backends()[0]}, {args.rounds} rounds\n")
    print("| File | Measure | hi | llama.cpp | Ratio (range) | Target |\n" + "|---" * 6 + "|")
    met = []
    for quant, path in paths.items():
        hi = sys.executable, "-m", "benchmarks.hi_bench", path, threads, PREFILL, DECODE
        llama = programs / "llama-bench", "-m", path, "-t", threads, "-p", PREFILL, "-n", DECODE
        rounds = [
            (measure(*hi), measure(*llama, "-r", 1, "-o", "json")) for _ in range(args.rounds)
        ]
        met.append(report(quant, *zip(*rounds, strict=True)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
