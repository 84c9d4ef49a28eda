"""The parser against bash itself. The only program that these lines run is `p`, which logs."""

import random
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hi.tools.guards.rehearsal import UNKNOWN, rehearse
from hi.tools.guards.spellings import as_written
from hi.tools.tool import ToolError
from tests.agent.helpers import fill, needs

# One write for each run, so that those of a pipeline do not mix.
LOGGER = """#!/bin/sh
line=; for each; do line="$line<$each>"; done; printf '%s\\0' "$line" >> "$LOG"
"""
PIECES = [
    *("a", "-x", "é", "b=c", "a#b", "''", '""', r"\ ", r"\;", r"\'", r"\\", "x\\\ny", "if", "}x"),
    *("'a b'", "'$(p no)'", "'\"'", "'a\\'", "'#'", "'a\nb'", '"a; p no"', '"\'"', '"a\\b"', '")"'),
    *(r'"\$(p no)"', r'"\`p no\`"', r'"\""', r"$'\x41\t\'\101'", '$"a b"', '"$"', "'<<E'"),
    *("$ONE", "${ONE}", '"$TWO"', "$TWO", "$NONE", '"$NONE"', '"${ONE:-no}"'),
]
# Where any script fits, and runs exactly once. `%` keeps the names of nested frames apart.
FRAMES = [
    *("(@\n)", "{ @\n}", "if true; then @\nfi", "if @\nthen :; fi", "for i in 1; do @\ndone"),
    *("case x in y|z) ;; (x) @\n;; esac", "case x in x) @\nesac", "f%() { @\n}; f%", "! { @\n}"),
    *("function g% {\n@\n}; g%", "p a$( @\n)b", 'p "$( @\n)"', "v=$( @\n)", "v=(a $( @\n) b)"),
    *(": ${NONE:-$( @\n)}", ": $((1 + (2) $( @\n)))", "[[ a < b && -z $( @\n) ]]", "cat <( @\n:)"),
    *(': <<< "$( @\n)"', "time { @\n}", "((1 << 2)); @", "p a # p no $(p no) '\n@", "((:); @\n)"),
    *(": <<'E%'\n$(p no) '\nE%\n@", ': <<-E% | cat\n\tp no "$(p doc)\n\tE%\n@'),
]
QUOTING = ["bash -c @", "bash -eo pipefail -c @ name", "eval @", "bash <<< @", "(trap @ EXIT)"]
PREFIXES = [
    *("", "", "", "A=1 ", "A='p no' ", "env -u X B=2 ", "nohup ", "timeout -k 1 60 ", "command "),
    *("nice -n 1 ", "2>/dev/null ", "time ", "echo | xargs -n 99 ", "$BIN/"),
]


def script(rng, depth):
    def simple():
        words = (
            "".join(rng.choices(PIECES, k=rng.randint(1, 3))) for _ in range(rng.randint(0, 3))
        )
        ending = rng.choice(["", "", " 2>&1", ">/dev/null", " &>/dev/null"])
        prefix = rng.choice(PREFIXES)
        return f"{prefix}p {' '.join(words)} {ending}"

    def any_kind():
        kind = rng.random() if depth else 0
        if kind < 0.4:
            return simple()
        inner = script(rng, depth - 1)
        if kind < 0.8:
            return rng.choice(FRAMES).replace("%", str(depth)).replace("@", inner)
        if kind < 0.9:
            return rng.choice(QUOTING).replace("@", "'" + inner.replace("'", "'\\''") + "'")
        return ": `" + inner.replace("\\", "\\\\").replace("`", "\\`") + "\n`"

    first = simple() + rng.choice(["; ", "\n", " && ", " &&\n", " | cat; ", " |\n cat\n"])
    return first + any_kind()


@needs("bash", "timeout")
async def test_it_finds_the_programs_and_arguments_that_bash_does(tmp_path):
    fill(tmp_path, {"p": LOGGER})
    (tmp_path / "p").chmod(0o755)
    log = tmp_path / "log"
    variables = {"PATH": f"{tmp_path}:/usr/bin:/bin", "BIN": str(tmp_path), "LOG": str(log)}
    variables |= {"ONE": "1", "TWO": "1 2", "TIMEFORMAT": ""}
    compared = 0
    for seed in range(200):
        line = script(random.Random(seed), 3)
        log.write_text("")
        options = {"cwd": tmp_path, "env": variables, "input": b"", "capture_output": True}
        complaint = subprocess.run(["bash", "-c", line], **options).stderr
        ran = Counter(log.read_text().split("\0")[:-1])
        runs = [run.argv[1:] for run in rehearse(line, tmp_path, variables) if run.program == "p"]
        found = Counter("".join(f"<{word}>" for word in argv).replace(UNKNOWN, "") for argv in runs)
        # bash gives up on some here-documents within arithmetic, and then runs fewer.
        assert ran <= found if complaint else ran == found, line
        compared += not complaint
    assert compared > 180


TOKENS = [
    *"(){}[]<>|&;\n\\'\"`$# ~=*",
    "<<",
    "$(",
    "${",
    "case",
    "in",
    "esac",
    "a",
    "eval",
    "sh -c",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(TOKENS), max_size=25).map("".join))
def test_any_text_is_read_to_its_end(line):
    with suppress(ToolError):
        rehearse(line, Path("/"), {})
        as_written(line)


@pytest.mark.parametrize(
    "line",
    ["(" * 5000, "$(" * 5000, "${" * 5000, "f() " * 5000, "eval " * 100, "x='eval $x'; eval $x"],
    ids=lambda line: line[:5],
)
def test_endless_nesting_is_refused(line):
    with pytest.raises(ToolError, match="nested too deeply"):
        rehearse(line, Path("/"), {})
