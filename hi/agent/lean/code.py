"""The little that the lean style must understand of source code in any language."""

import re

_DEFINITION = re.compile(
    r"""
    ^[ \t]* (?: (?:export|default|async|pub(?:\(\w+\))?|const|unsafe) \s+ )*
      (?: def|class|fn|function|struct|enum|trait|interface|func(?:\ \([^)\n]*\))? ) \ (\w+)
    | ^ (?:export\ )? const \ (\w+) \ = \ (?:async\ )? (?: \([^)\n]*\)|\w+ ) \ =>
    | ^ \w[\w *]* [ *] (\w+) \( [^;\n]* \) \s* \{
    | ^ [ \t]+ (?:(?:async|static|get|set)\ )* (?!(?:if|for|while|switch|catch|function)\b)
      (\w+) \( [\w ,=]* \) \ \{
    | ^ module\.(exports) \b
    """,
    re.MULTILINE | re.VERBOSE,
)
# A test module or function, up to the first unindented line that closes a brace.
_RUST_TESTS = re.compile(
    r"^#\[(?:test\]|cfg\(test\)\](?=\s*mod \w+ \{))(?:.*\}$|[\s\S]*?^(?=\S).*\}$)\n*", re.MULTILINE
)
_HEADER = re.compile(r"(?:(?:#(?![a-z\[])|//).*\n+|/\*[\s\S]*?\*/\n+)*")


def definitions(text: str) -> set[str]:
    """The names of the functions, methods and types that `text` defines."""
    return {"".join(groups) for groups in _DEFINITION.findall(text)}


def with_original_header(original: str, code: str) -> str:
    """Models leave out the comments that open a file, such as its `#!` line and its licence."""
    old, new = (_HEADER.match(text) for text in (original, code))
    return old[0] + code if old and new and not new[0] else code


def with_original_rust_tests(original: str, code: str) -> str:
    """Rust keeps tests in the file that they test."""
    tests = "".join(_RUST_TESTS.findall(original))
    return f"{_RUST_TESTS.sub('', code).rstrip()}\n\n{tests}" if tests else code
