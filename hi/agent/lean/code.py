"""The little that the lean style must understand of source code in any language."""

import re

_DEFINITION = re.compile(
    r"""
    ^[ \t]* (?: (?:export|default|async|pub(?:\(\w+\))?|const|unsafe) \s+ )*
      (?: def|class|fn|function|struct|enum|trait|interface|func(?:\ \([^)\n]*\))? ) \ (\w+)
    | ^ (?:export\ )? const \ (\w+) \ = \ (?:async\ )? (?: \([^)\n]*\)|\w+ ) \ =>
    | ^ \w[\w *]* [ *] (\w+) \( [^;\n]* \) \s* \{
    """,
    re.MULTILINE | re.VERBOSE,
)
_RUST_TESTS = re.compile(r"^#\[(cfg\(test\)|test)\]", re.MULTILINE)


def definitions(text: str) -> set[str]:
    """The names of the functions, methods and types that `text` defines."""
    return {"".join(groups) for groups in _DEFINITION.findall(text)}


def with_original_rust_tests(original: str, code: str) -> str:
    """Rust keeps tests in the file that they test, after its code."""
    tests = _RUST_TESTS.search(original)
    if tests is None:
        return code
    return f"{_RUST_TESTS.split(code)[0].rstrip()}\n\n{original[tests.start() :]}"
