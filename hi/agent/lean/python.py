"""Makes a whole Python module of what a small model sends for one.

It often sends too little (only the function that it changed) or too much (the tests, or an example
that would print on every import). The tests could pass either way, so the check is no protection.
"""

import ast
import re
import warnings
from collections.abc import Collection, Iterator

from hi.agent.lean.code import definitions

_APPENDIX = re.compile(
    r"^(#.*\b(?i:example|usage|test)|print\(|assert |def test_|class Test|import (py|unit)test)",
    re.MULTILINE,
)
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Import = ast.Import | ast.ImportFrom
_DOCSTRING = "__doc__"


def parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def without_appendix(module: str, original: str, code: str) -> str:
    """`code` less the tests or the example after it, and their import of `module` itself."""
    own_import = rf"^from ([\w.]*\.)?{re.escape(module)} import [^(\n]*\n"
    code = re.sub(own_import, lambda line: line[0] if line[0] in original else "", code, flags=re.M)
    defined = definitions(original)
    for start in _APPENDIX.finditer(code):
        kept, rest = code[: start.start()], code[start.start() :]
        is_last = defined & definitions(kept) and not defined & definitions(rest)
        if is_last and start[0] not in original and parse(kept):
            return f"{kept.rstrip()}\n"
    return code


def completed(original: str, code: str, may_go: Collection[str]) -> str:
    """`code` if it is whole, else `original` with the statements of `code` put in."""
    old, new = parse(original), parse(code)
    if old is None or new is None or not definitions(original) or _is_whole(old, new, may_go):
        return code
    lines = original.split("\n")
    changes = sorted(_changes(old, new, code.split("\n")), key=lambda change: change[:2])
    # From the bottom up, so that the line numbers above stay right.
    for first, end, text in reversed(changes):
        lines[first:end] = text
    return "\n".join(lines)


def _is_whole(old: ast.Module, new: ast.Module, may_go: Collection[str]) -> bool:
    kept = {*_by_name(new), *may_go}
    undefined = {node.id for node in ast.walk(new) if isinstance(node, ast.Name)}
    undefined -= {name for node in ast.walk(new) for name in _imported(node)}
    return all(
        name in kept or (isinstance(node, _Import) and not _imported(node) & undefined)
        for name, node in _by_name(old).items()
    )


def _changes(
    old: ast.Module, new: ast.Module, new_lines: list[str]
) -> Iterator[tuple[int, int, list[str]]]:
    """Ranges of lines in `old`, and the lines that take their place."""
    before, after = _by_name(old), _by_name(new)
    methods = {node.name for node in ast.walk(old) if isinstance(node, _Definition)} - set(before)
    top = min((_start(node) for node in old.body if not _must_stay_first(node)), default=0)
    bottom = max((_end(node) for node in old.body if not isinstance(node, ast.If)), default=0)

    for name, node in after.items():
        text = new_lines[_start(node) : _end(node)]
        if replaced := before.get(name):
            has_decorators = _start(node) < node.lineno - 1
            yield _start(replaced) if has_decorators else replaced.lineno - 1, _end(replaced), text
        elif isinstance(node, _Import):
            yield top, top, text
        elif name != _DOCSTRING and name not in methods:
            # Above the old code that it was sent before, which may need it.
            users = [before[n] for n in after if n in before and after[n].lineno > node.lineno]
            if users:
                yield _start(users[0]), _start(users[0]), [*text, "", ""]
            else:
                yield bottom, bottom, ["", "", *text]


def _by_name(tree: ast.Module) -> dict[str, ast.stmt]:
    """The top-level statements that can be recognised in another version of the module."""
    named: dict[str, ast.stmt] = {}
    for node in tree.body:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                named[name] = node
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                named[name] = node
            case ast.Import() | ast.ImportFrom():
                named[ast.unparse(node)] = node
            case ast.If(test):
                named[f"if {ast.unparse(test).split()[0]}"] = node
            case ast.Expr(ast.Constant(str())) if node is tree.body[0]:
                named[_DOCSTRING] = node
            case ast.Expr(ast.Call(function)):
                named[f"{ast.unparse(function)}()"] = node
    return named


def _imported(node: ast.AST) -> set[str]:
    aliases = node.names if isinstance(node, _Import) else []
    return {alias.asname or alias.name.partition(".")[0] for alias in aliases}


def _start(node: ast.stmt) -> int:
    """Counted from 0, decorators included."""
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())]) - 1


def _end(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def _must_stay_first(node: ast.stmt) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or (isinstance(node, ast.ImportFrom) and node.module == "__future__")
