"""Makes a whole Python module of what a small model sends for one.

It often sends too little (only the function that it changed) or too much (the tests, or an example
that would print on every import). The tests could pass either way, so the check is no protection.
"""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from hi.agent.lean.code import definitions

_APPENDIX = re.compile(
    r"^(#.*\b(?i:example|usage|test)|print\(|assert |def test_|class Test|import (py|unit)test)",
    re.MULTILINE,
)
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Import = ast.Import | ast.ImportFrom


class NoPlaceError(Exception):
    """Part of a module was sent, and it is not clear where in the module it belongs."""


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
    for start in _APPENDIX.finditer(code):
        kept, rest = code[: start.start()], code[start.start() :]
        only_tests = all(re.match("(?i)test|setup|teardown", name) for name in definitions(rest))
        follows_code = definitions(original) & definitions(kept)
        if only_tests and follows_code and start[0] not in original and parse(kept):
            return f"{kept.rstrip()}\n"
    return code


def completed(original: str, code: str, may_go: Collection[str], blamed: Collection[str]) -> str:
    """`code` if it is whole, else `original` with the statements of `code` put in.

    `may_go` are names that the task wants gone, and `blamed` the words of the failure.
    """
    old, new = parse(original), parse(code)
    if old is None or new is None or not definitions(original):
        return code
    if _is_whole(old, new, may_go, blamed):
        return code
    lines = original.split("\n")
    changes = sorted(_changes(old, new, code.split("\n")), key=lambda change: change[:2])
    # From the bottom up, so that the line numbers above stay right.
    for first, end, text in reversed(changes):
        lines[first:end] = text
    return "\n".join(lines)


def members(body: Sequence[ast.stmt], within: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The paths of the functions that do something, and of the classes' attributes."""
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from members(node.body, (*within, node.name))
        elif isinstance(node, _Definition):
            if not all(map(_is_filler, node.body)):
                yield (*within, node.name)
        elif within and (name := _name(node)):
            yield (*within, name)


def _is_whole(
    old: ast.Module, new: ast.Module, may_go: Collection[str], blamed: Collection[str]
) -> bool:
    """Whether `new` has a counterpart for each of `old`'s top-level statements."""
    # An import that nothing ever used is there for its effect, unless the failure is about it.
    spare = (_used(old) | {*may_go, *blamed}) - _used(new)
    spare |= {name for node in new.body for name in _imported(node)}
    needed = [
        node
        for node in old.body
        if _name(node) not in may_go and not (_imported(node) and _imported(node) <= spare)
    ]
    return Counter(map(_kind, needed)) <= Counter(map(_kind, new.body))


def _changes(
    old: ast.Module, new: ast.Module, new_lines: list[str]
) -> Iterator[tuple[int, int, list[str]]]:
    """Ranges of lines in `old`, and the lines that take their place. Raises NoPlaceError."""
    before = {name: node for node in old.body if (name := _name(node))}
    methods = {node.name for node in ast.walk(old) if isinstance(node, _Definition)} - set(before)
    unchanged = {ast.dump(node) for node in old.body}
    top = min((_start(node) for node in old.body if not _must_stay_first(node)), default=0)
    bottom = max((_end(node) for node in old.body if not isinstance(node, ast.If)), default=0)

    for index, node in enumerate(new.body):
        if _is_filler(node) or ast.dump(node) in unchanged:
            continue
        name, text = _name(node), new_lines[_start(node) : _end(node)]
        if isinstance(node, _Import) and _stands_alone(node, new):
            yield top, top, text
        elif not name or name in methods or not _stands_alone(node, new):
            raise NoPlaceError
        elif replaced := before.get(name):
            if not _stands_alone(replaced, old):
                raise NoPlaceError
            has_decorators = _start(node) < node.lineno - 1
            yield _start(replaced) if has_decorators else replaced.lineno - 1, _end(replaced), text
        # Above the old code that it was sent before, which may need it.
        elif users := [before[n] for n in map(_name, new.body[index:]) if n in before]:
            yield _start(users[0]), _start(users[0]), [*text, "", ""]
        else:
            yield bottom, bottom, ["", "", *text]


def _name(node: ast.stmt) -> str:
    """What a statement defines, if that is one plain name."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return name
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name
    return ""


def _kind(node: ast.stmt) -> str:
    """What another version of a top-level statement has in common with it."""
    if isinstance(node, _Import):
        return ast.unparse(node)
    return _name(node) or f"<{type(node.value if isinstance(node, ast.Expr) else node).__name__}>"


def _stands_alone(node: ast.stmt, tree: ast.Module) -> bool:
    """Whether no other statement shares its name or one of its lines."""
    return not any(
        _kind(other) == _kind(node) or (_start(other) < _end(node) and _start(node) < _end(other))
        for other in tree.body
        if other is not node
    )


def _used(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _imported(node: ast.AST) -> set[str]:
    aliases = node.names if isinstance(node, _Import) else []
    return {alias.asname or alias.name.partition(".")[0] for alias in aliases}


def _start(node: ast.stmt) -> int:
    """Counted from 0, decorators included."""
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())]) - 1


def _end(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def _is_filler(node: ast.stmt) -> bool:
    """`pass`, `...` or a docstring."""
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant or isinstance(node, ast.Pass)


def _must_stay_first(node: ast.stmt) -> bool:
    return _is_filler(node) or (isinstance(node, ast.ImportFrom) and node.module == "__future__")
