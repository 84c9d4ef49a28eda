"""What a checkpoint costs, beside `git status` on the same repository.

The two take turns, and the ratio is the median of the rounds' ratios. Exits 1 if a checkpoint of
an unchanged tree costs more than three times `git status`.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable
from pathlib import Path
from statistics import median, quantiles

import trio

from hi.config.keys import Keys
from hi.workspace.checkpoints import record_turn
from hi.workspace.undo import undo
from hi.workspace.workspace import Workspace, open_workspace

MOST_RATIO = 3

_FILES_IN_A_FOLDER = 20
_FILE_BYTES = 4096
_EDITED_FILES = 10


def make_repository(root: Path, count: int, env: dict[str, str]) -> list[Path]:
    """Committed files three folders deep, with an ignored cache in every tenth folder."""
    text = random.Random(0)
    files = []
    for number in range(count // _FILES_IN_A_FOLDER):
        folder = root / f"part{number // 100}/package{number // 10 % 10}/module{number % 10}"
        (folder / "__pycache__" if number % 10 == 0 else folder).mkdir(parents=True)
        for index in range(_FILES_IN_A_FOLDER):
            files.append(folder / f"file{index}.py")
            files[-1].write_text(text.randbytes(_FILE_BYTES // 2).hex("\n", 32))
    (root / ".gitignore").write_text("__pycache__/\n*.log\n.env\n")
    (root / ".env").write_text("DEBUG=1\n")
    time.sleep(2)  # git reads files as new as its index again at every status
    git = ["git", "-c", "user.name=hi", "-c", "user.email=hi@example.com", "-c", "gc.auto=0"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "files"]):
        subprocess.run([*git, *arguments], cwd=root, env=env, check=True)
    return files


async def seconds_for(work: Awaitable[object]) -> float:
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def turn(workspace: Workspace, edited: list[Path]) -> tuple[float, float]:
    """Seconds for the checkpoint, and for recording the end."""
    started = time.perf_counter()
    async with record_turn(workspace, "benchmark", sys.exit) as record:
        await record.ready()
        checkpoint = time.perf_counter() - started
        for path in edited:
            path.write_text("edited\n")
        started = time.perf_counter()
    assert len(record.changed_files) == len(edited)
    return checkpoint, time.perf_counter() - started


async def turn_that_only_reads(workspace: Workspace) -> None:
    async with record_turn(workspace, "benchmark", sys.exit):
        pass


async def measure(root: Path, files: list[Path], env: dict[str, str], rounds: int) -> float:
    def status() -> Awaitable[object]:
        return trio.run_process(["git", "status"], cwd=root, env=env, stdout=subprocess.DEVNULL)

    def show(label: str, seconds: float) -> None:
        print(f"{label:<34}{seconds * 1000:>10,.1f} ms")

    async with open_workspace(root, env, Keys()) as workspace:
        show("first checkpoint", (await turn(workspace, []))[0])
        await status()
        pairs = [
            (await seconds_for(status()), (await turn(workspace, []))[0]) for _ in range(rounds)
        ]
        show("git status", median(theirs for theirs, _ in pairs))
        show("checkpoint, nothing changed", median(ours for _, ours in pairs))
        show("turn that only reads", await seconds_for(turn_that_only_reads(workspace)))
        _, closing = await turn(workspace, files[:_EDITED_FILES])
        show(f"end of a turn of {_EDITED_FILES} edits", closing)
        show("its undo", await seconds_for(undo(workspace)))
    low, ratio, high = quantiles([ours / theirs for theirs, ours in pairs], n=4)
    print(f"checkpoint / git status: {ratio:.2f} (quartiles {low:.2f} to {high:.2f})")
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    if options.files < _FILES_IN_A_FOLDER or options.rounds < 2:
        parser.error(f"it takes at least {_FILES_IN_A_FOLDER} files and 2 rounds")

    with tempfile.TemporaryDirectory(prefix="hi-bench-") as home:
        root, env = Path(home, "project").resolve(), {"HOME": home, "PATH": os.environ["PATH"]}
        files = make_repository(root, options.files, env)
        print(f"{len(files):,} files of {_FILE_BYTES // 1024} KiB, {options.rounds} rounds")
        ratio = trio.run(measure, root, files, env, options.rounds)
    if ratio > MOST_RATIO:
        print(f"missed the target of {MOST_RATIO}", file=sys.stderr)
    return int(ratio > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
