"""Puts back the tests that live inside a source file, and leaves the code around them new."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple


class _Part(NamedTuple):
    name: str
    start: int
    end: int
    is_test: bool
    is_documentation: bool = False


def rust(old: str, new: str) -> str:
    return _put_back(old, new, _rust_parts)


def python(old: str, new: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # about the project's code, not hi's
            return _put_back(old, new, _python_parts)
    except (SyntaxError, ValueError, RecursionError):
        return new


def rust_code(text: str) -> str:
    """With blanks for its comments and strings."""
    return _RUST_OPAQUE.sub(lambda found: " " * len(found[0]), text)


def _put_back(old: str, new: str, find_parts: Callable[[str], Iterator[_Part]]) -> str:
    """An old test replaces what has its name now. An example whose subject is gone goes with it."""
    tests = {key: part for key, part in _numbered(find_parts(old)) if part.is_test}
    pieces, done = [], 0
    for key, part in _numbered(find_parts(new)) if tests else ():
        if part.start >= done and (test := tests.pop(key, None)):
            pieces += [new[done : part.start], old[test.start : test.end]]
            done = part.end
    missing = (test for test in tests.values() if not test.is_documentation)
    return "".join([*pieces, new[done:], *(f"\n{old[t.start : t.end]}\n" for t in missing)])


def _numbered(parts: Iterator[_Part]) -> Iterator[tuple[tuple[str, int], _Part]]:
    seen: Counter[str] = Counter()
    for part in parts:
        seen[part.name] += 1
        yield (part.name, seen[part.name]), part


_RUST_OPAQUE = re.compile(
    r"""
    //.* | /\*[\s\S]*?\*/ | \bb?r(\#*)"[\s\S]*?"\1 | "(?:\\[\s\S]|[^"\\])*"
    | '(?:\\[^'\n]+|\\'|[^'\\\n])'
    """,
    re.VERBOSE,
)
_RUST_ITEM = re.compile(
    r"""
    (?P<attributes> (?: \#\[ [^\]]* \] \s* )* )
    \b (?: (?: pub (?:\([^)]*\))? | async | const | unsafe ) \s+ )*
    (?P<kind> mod|fn|struct|enum|trait ) \s+ (?P<name> \w+ )
    """,
    re.VERBOSE,
)
_RUST_TEST = re.compile(r"#\[\s*((\w+::)*(test|rstest)\b|cfg\((all\()?test\b)")


def _rust_parts(text: str) -> Iterator[_Part]:
    """Each item's comment, and each module and function, but none from inside a test."""
    code = rust_code(text)
    done = 0
    while item := _RUST_ITEM.search(code, done):
        name, start, done = f"{item['kind']} {item['name']}", item.start(), item.end()
        comment = _start_of_documentation(text, start)
        yield _Part(f"/// {name}", comment, start, "```" in text[comment:start], True)
        if item["kind"] in ("mod", "fn"):
            is_test = bool(_RUST_TEST.search(item["attributes"]))
            end = _end_of_item(code, done)
            yield _Part(name, start, end, is_test)
            done = end if is_test else done


def _start_of_documentation(text: str, item: int) -> int:
    start = text.rfind("\n", 0, item) + 1
    if text[start:item].strip():
        return item
    while (
        start and text[(above := text.rfind("\n", 0, start - 1) + 1) : start].lstrip()[:3] == "///"
    ):
        start = above
    return start


_RUST_BRACKET = re.compile(r"[][{};]")


def _end_of_item(code: str, start: int) -> int:
    depth = 0
    for mark in _RUST_BRACKET.finditer(code, start):
        depth += (mark[0] in "[{") - (mark[0] in "]}")
        if depth <= 0 and mark[0] in "};":
            return mark.end()
    return len(code)


def _python_parts(text: str) -> Iterator[_Part]:
    """Test functions and classes, and the docstrings that may hold a doctest. Whole lines."""
    starts = [0, *(found.end() for found in re.finditer(r"\r\n?|\n|\Z", text))]

    def parts_of(node: ast.AST, path: str) -> Iterator[_Part]:
        if not isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            return
        if not isinstance(node, ast.Module):
            path += f".{node.name}"
            if _is_named_as_test(node) and node.col_offset == 0:
                first = min(each.lineno for each in [node, *node.decorator_list])
                start, end = starts[first - 1], starts[node.end_lineno or first]
                # A `test_connection` that asserts nothing may well be part of the program.
                yield _Part(path, start, end, "assert" in text[start:end])
                return
        if node.body:
            opening, docstring = node.body[0], ast.get_docstring(node)
            start = starts[opening.lineno - 1]
            end = start if docstring is None else starts[opening.end_lineno or opening.lineno]
            yield _Part(f"{path} docstring", start, end, ">>>" in (docstring or ""), True)
        for child in node.body:
            yield from parts_of(child, path)

    return parts_of(ast.parse(text.replace("\ufeff", "", 1)), "")


def _is_named_as_test(node: ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    bases = node.bases if isinstance(node, ast.ClassDef) else []
    is_case = any(ast.unparse(base).endswith("TestCase") for base in bases)
    return is_case or node.name.startswith(("test_", "Test"))
