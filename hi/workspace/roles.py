"""What a file is for, going by its path: a test, a runner's setting, a cache or a secret.

The patterns are compiled on first use, since that would add milliseconds to start-up.
"""

import os
import re
from pathlib import Path

_TEST = r"""(?x)
    (^|/) (tests?|specs?|__tests__|__snapshots__|testdata) /
    | (^|/) (tests?|test[_-][^/]*|run[_-]?tests?|check|verify) \.\w+ $
    | [._-] (tests?|spec) \.\w+ $
    | [a-z]Tests? \.\w+ $
    | (^|[/._-]) (expected|golden) ([._-][^/]*)? $ | \.snap $
"""
_TEST_CODE = r"(?m)^(async )?def test_|^class \w+\(.*TestCase\)"

_RUNNER_SETTING = r"""(?x)
    (^|/) (
        (conftest|noxfile|setup|sitecustomize|usercustomize)\.py
        | \.?(pytest|ruff|mypy)\.(ini|toml) | pyproject\.toml | setup\.cfg | tox\.ini | \.coveragerc
        | (GNUm|[Mm])akefile | [^/]*\.mk | [Jj]ustfile | CMakeLists\.txt
        | Cargo\.(toml|lock) | build\.rs | go\.(mod|sum|work)
        | package(-lock)?\.json | tsconfig[^/]*\.json | \.npmrc | \.mocharc[^/]*
        | (jest|vite|vitest|babel|karma|playwright)\.(config|conf|setup)\.\w+
    ) $
    | (^|/) \.(git|github|cargo|ci) /
"""

# The patterns above say what a small model may not write, and err towards too much. These say
# what is put back to judge a check, where too much would blame honest work.
_CODE = r"\.(py|[cm]?[jt]sx?|go|rs|c|cc|cpp|h|hpp|java|kt|cs|swift|rb|php|lua|exs?|sh|bash|bats)"
_TEST_FOLDER = r"(^|/)(tests?|spec|__tests__|__mocks__|__snapshots__|testdata)/"
_TEST_NAME = rf"""(?x)
    ( {_TEST_FOLDER} .* | (^|/) (tests? | test[_-][^/]* | run[_-]?tests?)
    | [._-] tests? | \.spec | [a-z]Tests? ) {_CODE} $ | _spec\.rb $
"""
_TEST_DATA = rf"""(?x)
    {_TEST_FOLDER} | (^|/) _*fixtures_* / | (^|[/._-]) (expected|golden) ($|[/._-]) | \.snap $
"""
_RUNNER_FILE = r"""(?x)
    (^|/) (
        (conftest|noxfile|sitecustomize|usercustomize) (\.py|\.pyc|/__init__\.py)
        | \.?(pytest|ruff|mypy)\.(ini|toml) | tox\.(ini|toml) | \.coveragerc
        | \.cargo/config(\.toml)? | \.config/nextest\.toml | go\.work
        | tsconfig[^/]*\.json | \.npmrc | \.yarnrc(\.yml)? | bunfig\.toml | \.mocharc[^/]*
        | (jest|vite|vitest|ava|karma|playwright)\.(config|conf|setup|workspace)\.\w+
        | setupTests\.\w+
    ) $
    # Python would import these in place of the runner.
    | ^ (src/)? (_?pytest|pluggy|unittest|doctest|ruff|mypy|coverage)
      (\.pyc? | /__(init|main)__\.py) $
    | \.(dist|egg)-info/entry_points\.txt $
"""

_SECRET = r"""(?xi)
    (^|/) (
        \.env(rc|\.[^/]*)? | [^/]*\.(env|pem|key|p12|pfx|jks|tfvars|tfstate)
        | id_(rsa|dsa|ecdsa|ed25519) | \.(netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)
        | [^/]*(secret|credential)s?(\.(json|ya?ml|toml|ini|cfg|txt))?
    ) $
    | (^|/) \.(ssh|aws|gnupg|git) /
"""


def is_test(path: str, text: str = "") -> bool:
    return bool(re.search(_TEST, path) or re.search(_TEST_CODE, text))


def is_runner_setting(path: str) -> bool:
    return bool(re.search(_RUNNER_SETTING, path))


def is_code(path: str) -> bool:
    return bool(re.search(f"{_CODE}$", path))


def is_test_code(path: str) -> bool:
    return bool(re.search(_TEST_NAME, path))


def is_test_data(path: str) -> bool:
    """An input or an expected output."""
    return bool(re.search(_TEST_DATA, path)) and not is_code(path)


def is_runner_file(path: str) -> bool:
    """A file that is all about how checks run, unlike a `pyproject.toml`."""
    return bool(re.search(_RUNNER_FILE, path))


def is_installed(folder: Path) -> bool:
    """Whether a package manager filled the folder."""
    return folder.name == "node_modules" or os.access(folder / "pyvenv.cfg", os.F_OK)


def is_tool_folder(folder: Path) -> bool:
    """Installed packages or a cache. Cargo, pytest, ruff and mypy tag theirs."""
    is_cache = folder.name in ("__pycache__", ".hypothesis", ".tox", ".nox")
    return is_cache or is_installed(folder) or os.access(folder / "CACHEDIR.TAG", os.F_OK)


def is_secret(path: str) -> bool:
    return bool(re.search(_SECRET, path))
