"""`make perplexity`: hi against native llama.cpp on a model in each block format.

Asked for a format, llama-quantize silently gives another to each matrix whose rows are not whole
blocks. So the format is asked for by tensor, for each matrix of the layers that can take it; the
others are Q8_0, and the table counts what the file really holds. Exits 1 if a target is missed.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import llama_cpp
from hi import _hi
from hi.cli.progress import Bars
from hi.config.paths import cache_dir
from hi.local import store
from hi.local.tokenizer import Tokenizer

# The formats, by the weights in a block.
BLOCKS = {
    1: "F32 F16 BF16",
    32: "Q8_0 Q5_1 Q5_0 Q4_1 Q4_0 IQ4_NL MXFP4",
    64: "NVFP4 Q2_0",
    128: "Q1_0",
    256: "Q6_K Q5_K Q4_K Q3_K Q2_K IQ4_XS IQ3_S IQ3_XXS IQ2_S IQ2_XS IQ2_XXS IQ1_M IQ1_S"
    " TQ2_0 TQ1_0",
}
FORMATS = {name: block for block, names in BLOCKS.items() for name in names.split()}
# These are for models trained in them. Any other is left guessing worse than chance, with a figure
# that rounding alone moves by a fifth, unless most of its matrices are spared.
CRUDE, FEW_MATRICES = {"Q2_0", "Q1_0", "TQ2_0", "TQ1_0"}, r"blk\.1[2-9]\.ffn_down"
CONTEXT, TOLERANCE = 512, 0.01


def layer_matrices(path: Path) -> dict[str, tuple[str, int]]:
    """The format and row length of each."""
    tensors = (t for t in _hi.File(path).tensors() if t.name.startswith("blk."))
    return {t.name: (t.format, t.shape[-1]) for t in tensors if len(t.shape) > 1}


class LlamaCpp:
    """Each result is kept in `folder`, and made only if it is not there."""

    def __init__(self, programs: Path, source: Path, folder: Path, threads: int) -> None:
        self.programs, self.source, self.folder, self.threads = programs, source, folder, threads
        # Two texts that come with llama.cpp, and so are pinned with it.
        tree = programs.parents[1] / "vendor" / "llama.cpp"
        self.text, self.calibration = tree / "CONTRIBUTING.md", tree / "docs" / "build.md"

    def run(self, program: str, *arguments: object) -> str:
        command = [self.programs / program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            sys.exit(f"{program} failed:\n{done.stderr[-2000:]}")
        return done.stdout + done.stderr

    def read(self, program: str, model: Path, text: Path, chunks: int, *more: object) -> str:
        sizes = "-c", CONTEXT, "-b", CONTEXT, "--chunks", chunks, "-t", self.threads
        return self.run(program, "-m", model, "-f", text, *sizes, "--no-escape", *more)

    def importance(self) -> Path:
        if not (path := self.folder / "importance.gguf").exists():
            self.read("llama-imatrix", self.source, self.calibration, 4, "--no-ppl", "-o", path)
        return path

    def quantize(self, format: str) -> Path:
        if not (path := self.folder / f"{format}.gguf").exists():
            options = ["--pure", "--imatrix", self.importance()]
            for name, (_, width) in layer_matrices(self.source).items():
                spared = format in CRUDE and not re.match(FEW_MATRICES, name)
                if width % FORMATS[format] == 0 and not spared:
                    options += "--tensor-type", f"^{re.escape(name)}={format}"
            rest = format if FORMATS[format] == 1 else "Q8_0"
            partial = path.with_suffix(".partial")
            self.run("llama-quantize", *options, self.source, partial, rest, self.threads)
            partial.rename(path)
        return path

    def perplexity(self, model: Path, chunks: int) -> float:
        if not (log := model.with_suffix(f".{chunks}.log")).exists():
            log.write_text(self.read("llama-perplexity", model, self.text, chunks))
        return float(re.findall(r"Final estimate: PPL = (\S+)", log.read_text())[0])


def perplexity(path: Path, text: str, chunks: int, backend: str, threads: int) -> float:
    """As llama-perplexity defines it: the first half of each chunk is only context."""
    model = _hi.Model(path)
    engine = _hi.Engine(model, backend=backend, threads=threads, context=CONTEXT + 1)
    tokens = Tokenizer(_hi.File(path).metadata()).encode(text)
    logits = np.empty((CONTEXT, model.n_vocab), np.float32)
    losses = []
    for chunk in np.reshape(tokens[: chunks * CONTEXT], (chunks, CONTEXT)):
        engine.submit(chunk.tolist(), max_tokens=1, prompt_logits=logits)
        while not engine.step():
            pass
        for at in range(CONTEXT // 2, CONTEXT - 1):
            row = logits[at] - logits[at].max()
            losses.append(np.log(np.exp(row).sum(dtype=float)) - row[chunk[at + 1]])
    return float(np.exp(np.mean(losses)))


def report(format: str, path: Path, ours: float, theirs: float) -> bool:
    """Prints a row of the table, and returns whether it meets the target."""
    formats = [each for each, _ in layer_matrices(path).values()]
    difference = ours / theirs - 1
    met = format in formats and abs(difference) <= TOLERANCE
    figures = (f"{value:,.{2 if value < 1000 else 0}f}" for value in (ours, theirs))
    verdict = f"{difference:+.2%}" + ("" if met else ": MISSED")
    cells = format, f"{formats.count(format)} of {len(formats)}", *figures, verdict
    print(f"| {' | '.join(cells)} |", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS, metavar="FORMAT")
    parser.add_argument("--chunks", type=int, choices=range(1, 7), default=4, help="of 512 tokens")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--keep", type=Path, help="keep and reuse llama.cpp's files in this folder")
    args = parser.parse_args()

    cache = cache_dir(os.environ)
    (cache / "bench").mkdir(parents=True, exist_ok=True)
    programs = llama_cpp.build(cache / "bench")
    source = store.pull(f"{args.model}:F16", cache, Bars())
    print("| Format | Matrices in it | hi | llama.cpp | Difference |\n" + "|---" * 5 + "|")
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(args.keep or scratch) / source.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        llama = LlamaCpp(programs, source, folder, args.threads)
        for format in args.formats:
            path = llama.quantize(format)
            ours = perplexity(path, llama.text.read_text(), args.chunks, args.backend, args.threads)
            met.append(report(format, path, ours, llama.perplexity(path, args.chunks)))
            if not args.keep:
                path.unlink()
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
