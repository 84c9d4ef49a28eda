"""What test runners print when they ran tests, and when they ran none.

Runners are known by their output, so they are recognised behind `make test` or `npm test` too.
"""

import re
from typing import NamedTuple

from hi.workspace.output import clip


class _Runner(NamedTuple):
    ran: str
    """Matches if at least one test ran, whether it passed or not."""
    idle: str
    """Matches if the runner reports, provided that `ran` does not, that no test ran."""
    idle_status: int = 0
    """The status that it exits with for finding no tests."""
    failed: str = r"(?!)"
    """Matches the summary of a run in which something failed."""
    failure: str = r"(?!)"
    """Captures the name of each test that failed."""
    tally: str = r"(?!)"
    """Its matches add up to how many tests ran: each by the numbers it captures, or else as 1."""
    less: str = r"(?!)"
    """The same, for what `tally` counts although it did not run."""
    skipped: str = r"(?!)"
    """The same, for the tests that code can have the runner skip."""
    begun: str = r"(?!)"
    """Matches for each file or program of tests that reports before it has come to an end."""
    ended: str = r"(?!)"
    """Matches for each of those that did come to one."""


_RUNNERS = {
    "pytest": _Runner(
        # The summary, or under -qq only the line of progress.
        ran=r"^=* ?(\d+ \w+, )*\d+ (passed|failed|xpassed|errors?)\b.* in [\d.]+s"
        r"|^(\S+ )?[sx]*[.FE][.sxXFE]* *\[ *\d+%\]$",
        idle=r"^=* ?(no tests ran|\d+ (skipped|deselected|xfailed|warnings?)|\S+ tests? collected)"
        r"\b.* in [\d.]+s|^[sx]+ +\[100%\]$",
        idle_status=5,
        failed=r"^=* ?(\d+ \w+, )*\d+ (failed|errors?)\b.* in [\d.]+s",
        failure=r"^(?:FAILED|ERROR) ([^\s(].*?)(?: - .*)?$",
        tally=r"\b(\d+) (?:passed|failed|xpassed)(?=[\w ,]* in [\d.]+s)",
        skipped=r"\b(\d+) (?:skipped|xfailed)(?=[\w ,]* in [\d.]+s)",
    ),
    "unittest": _Runner(
        ran=r"^Ran ([1-9]\d*) tests? in .*\n\n(?!OK \(skipped=\1\)|NO TESTS RAN)",
        idle=r"^Ran \d+ tests? in ",
        idle_status=5,
        failed=r"^FAILED \(",
        failure=r"^(?:FAIL|ERROR): (\w+ \([\w.]+\))",
        tally=r"^Ran (\d+) tests? in ",
        less=r"^(?:OK|FAILED) \(.*\bskipped=(\d+)",
        skipped=r"^(?:OK|FAILED) \(.*\bskipped=(\d+)",
    ),
    "cargo": _Runner(
        ran=r"^test result: (FAILED|ok\. [1-9])",
        idle=r"^test result: ok\. 0 passed",
        failed=r"^test result: FAILED",
        failure=r"^---- (.+) stdout ----$",
        tally=r"^test result: \w+\. (\d+) passed; (\d+) failed",
        begun=r"^running \d+ tests?$",
        ended=r"^test result: ",
    ),
    "go": _Runner(
        # Without -v, a package whose tests all skip is "ok". With it, the PASS lines decide.
        ran=r"^ *--- (PASS|FAIL)|^FAIL\b"
        r"|\A(?![\s\S]*^=== RUN)[\s\S]*^ok\s+\S+\s+([\d.]+s|\(cached\))(?!.*no tests to run)",
        idle=r"\[no test files\]|\[no tests to run\]|^ *--- SKIP",
        failed=r"^FAIL\b",
        failure=r"^ *--- FAIL: (\S+)",
        tally=r"^=== RUN ",
        less=r"^ *--- SKIP",
    ),
    "node --test": _Runner(
        ran=r"^\W (pass|fail) [1-9]",
        idle=r"^\W pass 0$",
        failed=r"^\W fail [1-9]",
        failure=r"^ *(?:not ok \d+ -|✖) (?!failing tests:)(.+?)(?: \([\d.]+ms\))?$",
        tally=r"^\W (?:pass|fail) (\d+)$",
        # A file that reported no test, perhaps because it was ended early, counts as one.
        less=r"^(?:(?:not )?ok \d+ -|[✔✖]) \S+\.[cm]?[jt]s\b",
        begun=r"^(?:ok \d+ -|✔) \S+[._-]test\.[cm]?[jt]s\b",
    ),
    "jest, vitest": _Runner(
        ran=r"^ *(Tests|Test Files|Test Suites):? .*\b[1-9]\d* failed"
        r"|^ *Tests:? .*\b[1-9]\d* passed",
        idle=r"^No test(s| files) found|^ *Tests:? .*\b\d+ (skipped|todo|total)",
        idle_status=1,
        failed=r"^ *Tests:? +[1-9]\d* fail(ed|ing)\b",
        failure=r"^(?:  ● (?!Console$)| FAIL  )(.+)$",
        tally=r"^ *Tests:? +(?:(\d+) failed)?(?:.*?\b(\d+) passed)?(?<=ed)",
    ),
    "mocha": _Runner(
        ran=r"^ *[1-9]\d* (passing|failing)\b",
        idle=r"^ *0 passing\b",
        failed=r"^ *[1-9]\d* fail(ed|ing)\b",
        failure=r"^    +\d+\) (.+)$",
        tally=r"^ *(\d+) (?:passing|failing)\b",
    ),
    "npm": _Runner(ran=r"(?!)", idle=r"^Error: no test specified", idle_status=1),
    "make": _Runner(
        ran=r"(?!)", idle=r"\Ag?make\S*: (Nothing to be done for .test.|.test. is up to date)\.$"
    ),
}

# pytest on its own, its output not sent elsewhere. It always reports, unless the code under test
# ends the process first.
_PLAIN_PYTEST = re.compile(r"(\S*python[\d.]* -m |\S*/)?pytest( [^|>;&]*)?")

_RUNNER_COMMAND = re.compile(
    r"\b(pytest|unittest|jest|vitest|mocha|tox|nox)\b|\b(cargo|go)\)? test\b| --test\b",
    re.IGNORECASE,  # as in $(PYTEST) and $(GO) test
)

_NOISE = re.compile(
    r"""
    [\s^~]* $
    | =+ \s (test\ session\ starts|FAILURES|ERRORS|short\ test\ summary\ info) \s =+ $
    | (platform|rootdir:|configfile:|cachedir:|plugins:|collected) \s
    | .* \[ \s* \d+% \] $ | E \s* $ | [-=_ ]{20,} $
    | ===\ (RUN|PAUSE|CONT) | \s* ---\ PASS | test\ \S+\ \.\.\.\ ok $
    | \s+ (Compiling|Checking|Finished|Running) \s
    | \s .* \bnode:\w+ | \s+ \d+:\ \S+::\S+ | \s+ at\ /rustc/
    """,
    re.VERBOSE,
)
_BANNER = re.compile(r"^[_=!-]{3,} (.*) [_=!-]{3,}$")


def ran_tests(output: str) -> bool:
    return any(_says(output, runner.ran) for runner in _RUNNERS.values())


def names_a_runner(script: str) -> bool:
    return bool(_RUNNER_COMMAND.search(script))


def count_tests(output: str) -> int:
    """How many ran to a verdict, going by the runners' summaries. 0 if there is none."""
    return sum(
        max(0, _total(output, each.tally) - _total(output, each.less)) for each in _RUNNERS.values()
    )


def count_skipped(output: str) -> int:
    return sum(_total(output, each.skipped) for each in _RUNNERS.values())


def count_cut_short(output: str) -> int:
    """How many files or programs of tests ended without a failure, and without a verdict."""
    return sum(
        max(0, _total(output, each.begun) - _total(output, each.ended))
        for each in _RUNNERS.values()
    )


def past_failures(command: str) -> str:
    """The command, made to go on after a failure, so that all its tests are counted."""
    if _PLAIN_PYTEST.fullmatch(command.strip()) and " -- " not in command:
        return f"{command} --maxfail=0 --continue-on-collection-errors"
    return re.sub(r"\bcargo test\b(?!.*--no-fail-fast)", "cargo test --no-fail-fast", command)


def failed_tests(output: str) -> tuple[str, ...]:
    found = (re.findall(each.failure, output, re.MULTILINE) for each in _RUNNERS.values())
    return tuple(dict.fromkeys(name for names in found for name in names))


def reports_failure(output: str) -> bool:
    return any(_says(output, runner.failed) for runner in _RUNNERS.values())


def reports_no_tests(output: str) -> bool:
    return not ran_tests(output) and any(_says(output, each.idle) for each in _RUNNERS.values())


def hides_failure(command: str, output: str) -> bool:
    """Whether a runner reported failures into a pipe, as in `pytest | tee log`, which exits 0."""
    has_pipe = re.search(r"(?<!\|)\|(?!\|)", command) is not None
    return has_pipe and reports_failure(output)


def ran_no_tests(command: str, status: int, output: str) -> bool:
    """Whether a runner that hi knows ended as it did without running a single test."""
    if ran_tests(output):
        return False
    if (
        status == 0
        and _PLAIN_PYTEST.fullmatch(command.strip())
        and not _says(output, r"^[sx]*\.[.sx]*$")
    ):
        return True
    return any(
        status in (0, each.idle_status) and _says(output, each.idle) for each in _RUNNERS.values()
    )


def digest(output: str, limit: int) -> str:
    """A failed run in about `limit` bytes, without the lines that say nothing of the failure."""
    lines = (_BANNER.sub(r"\1", line) for line in output.splitlines() if not _NOISE.match(line))
    return clip("\n".join(lines), limit)


def _total(output: str, pattern: str) -> int:
    matches = re.finditer(pattern, output, re.MULTILINE)
    return sum(sum(map(int, each.groups("0"))) if each.re.groups else 1 for each in matches)


def _says(output: str, pattern: str) -> bool:
    return re.search(pattern, output, re.MULTILINE) is not None
