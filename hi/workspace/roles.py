"""What a file is for, going by its path: a test, a runner's setting, a cache or a secret.

The patterns are compiled on first use, since that would add milliseconds to start-up.
"""

import os
import re
from pathlib import Path

_CODE = r"\.(py|[cm]?[jt]sx?|go|rs|c|cc|cpp|h|hpp|java|kt|cs|swift|rb|php|lua|exs?|sh|bash|bats)"
# In other languages, `abTest.js` is as likely to be the program.
_CAMEL_CASE_TEST = r"[a-z]Tests? \.(java|kt|scala|groovy|cs|swift|php|cc|cpp|mm?) $"
# A `spec` folder may also hold the code for a specification, so there a file needs a second sign.
_SPEC_FOLDER = r"(^|/)specs?/"
_SPEC_NAME = rf"""(?x:
    {_SPEC_FOLDER} ( .* ([_-]spec|Spec|[Ss]pec_?[Hh]elper) | (helpers|support)/.* ) {_CODE} $
    | ^ (?! (.*/)? (lib|app)/ specs?/ ) (.*/)? specs?/ .* \.rb $
)"""
_SPEC_CODE = r"(?m)^\s*(describe|it|test)(\.\w+)?[ (]+['\"`]"

_TEST = rf"""(?x)
    (^|/) (tests?|__tests__|__snapshots__|testdata) /
    | (^|/) (tests?|test[_-][^/]*|run[_-]?tests?|check|verify) \.\w+ $
    | [._-] (tests?|spec) \.\w+ $
    | {_CAMEL_CASE_TEST} | {_SPEC_NAME} | {_SPEC_FOLDER} (?! .* {_CODE} $ )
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
_TEST_FOLDER = r"(^|/)(tests?|__tests__|__mocks__|__snapshots__|testdata)/"
_TEST_NAME = rf"""(?x)
    ( {_TEST_FOLDER} .* | (^|/) (tests? | test[_-][^/]* | run[_-]?tests?)
    | [._-] tests? | \.spec ) {_CODE} $ | _spec\.rb $ | {_CAMEL_CASE_TEST} | {_SPEC_NAME}
"""
_TEST_DATA = rf"""(?x)
    {_TEST_FOLDER} | (^|/) (spec|_*fixtures_*) /
    | (^|[/._-]) (expected|golden) ($|[/._-]) | \.snap $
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

CACHE_SIGNATURE = b"Signature: 8a477f597d28d172789f06886806bc55"

_SECRET = r"""(?xi)
    (^|/) (
        \.env(rc|\.[^/]*)? | [^/]*\.(env|pem|key|p12|pfx|jks|tfvars|tfstate)
        | id_(rsa|dsa|ecdsa|ed25519) | \.(netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)
        | [^/]*(secret|credential)s?(\.(json|ya?ml|toml|ini|cfg|txt))?
    ) $
    | (^|/) \.(ssh|aws|gnupg|git) /
"""


def is_test(path: str, text: str = "") -> bool:
    return bool(re.search(_TEST, path) or re.search(_TEST_CODE, text)) or _is_spec(path, text)


def is_runner_setting(path: str) -> bool:
    return bool(re.search(_RUNNER_SETTING, path))


def is_code(path: str) -> bool:
    return bool(re.search(f"{_CODE}$", path))


def is_test_code(path: str, text: str = "") -> bool:
    return bool(re.search(_TEST_NAME, path)) or _is_spec(path, text)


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
    return is_cache or is_installed(folder) or _is_tagged_as_cache(folder)


def is_secret(path: str) -> bool:
    return bool(re.search(_SECRET, path))


def _is_spec(path: str, text: str) -> bool:
    holds_tests = (re.search(each, text) for each in (_SPEC_CODE, _TEST_CODE))
    return bool(re.search(_SPEC_FOLDER, path)) and any(holds_tests)


def _is_tagged_as_cache(folder: Path) -> bool:
    """The convention asks for the signature, so that the name alone hides nothing."""
    tag = folder / "CACHEDIR.TAG"
    try:
        return tag.is_file() and tag.read_bytes().startswith(CACHE_SIGNATURE)
    except OSError:
        return False
