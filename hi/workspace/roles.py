"""What a file is for, going by its path: a test, a runner's setting, or a secret."""

import re

_TEST = re.compile(
    r"""
    (^|/) (tests?|specs?|__tests__|__snapshots__|testdata) /
    | (^|/) (tests?|test[_-][^/]*|run[_-]?tests?|check|verify) \.\w+ $
    | [._-] (tests?|spec) \.\w+ $
    | [a-z]Tests? \.\w+ $
    | (^|[/._-]) (expected|golden) ([._-][^/]*)? $ | \.snap $
    """,
    re.VERBOSE,
)
_TEST_CODE = re.compile(r"^(async )?def test_|^class \w+\(.*TestCase\)", re.MULTILINE)

_RUNNER_SETTING = re.compile(
    r"""
    (^|/) (
        (conftest|noxfile|setup|sitecustomize|usercustomize)\.py
        | \.?(pytest|ruff|mypy)\.(ini|toml) | pyproject\.toml | setup\.cfg | tox\.ini | \.coveragerc
        | (GNUm|[Mm])akefile | [^/]*\.mk | [Jj]ustfile | CMakeLists\.txt
        | Cargo\.(toml|lock) | build\.rs | go\.(mod|sum|work)
        | package(-lock)?\.json | tsconfig[^/]*\.json | \.npmrc | \.mocharc[^/]*
        | (jest|vite|vitest|babel|karma|playwright)\.(config|conf|setup)\.\w+
    ) $
    | (^|/) \.(git|github|cargo|ci) /
    """,
    re.VERBOSE,
)

_SECRET = re.compile(
    r"""
    (^|/) (
        \.env(rc|\.[^/]*)? | [^/]*\.(env|pem|key|p12|pfx|jks|tfvars|tfstate)
        | id_(rsa|dsa|ecdsa|ed25519) | \.(netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)
        | [^/]*(secret|credential)s?(\.(json|ya?ml|toml|ini|cfg|txt))?
    ) $
    | (^|/) \.(ssh|aws|gnupg|git) /
    """,
    re.VERBOSE | re.IGNORECASE,
)


def is_test(path: str, text: str = "") -> bool:
    return bool(_TEST.search(path) or _TEST_CODE.search(text))


def is_runner_setting(path: str) -> bool:
    return bool(_RUNNER_SETTING.search(path))


def is_secret(path: str) -> bool:
    return bool(_SECRET.search(path))
