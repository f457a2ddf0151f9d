"""Finds, in the source of the lines that ran, the one that adds to a variable."""

import ast
import contextlib
import warnings
from collections.abc import Iterable, Iterator

from backspan.capture.lines.labels import CodeLine
from backspan.capture.lines.user_code import UserFiles

_ADDING_METHODS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault"}


def keeping_line(key: str, ran: Iterable[CodeLine], files: UserFiles) -> CodeLine | None:
    """Return the only line that adds to a variable or attribute of this name, or else the only one to pass it on."""
    lines = {(one.filename, one.line): one for one in ran}
    adding: set[tuple[str, int]] = set()
    passing: set[tuple[str, int]] = set()
    for filename in {filename for filename, _ in lines}:
        if (file := files[filename]) and key in file.text:
            for node in _nodes(file.text):
                if _adds_to(node, key):
                    adding.add((filename, node.lineno))
                elif isinstance(node, ast.Call) and key in map(_last_name, node.args):
                    passing.add((filename, node.lineno))
    found = adding & lines.keys() or passing & lines.keys()
    return lines[found.pop()] if len(found) == 1 else None


def adding_lines(key: str, files: UserFiles) -> list[CodeLine]:
    """Return the lines that add to a variable or attribute of this name, in the program's own files that are known."""
    found = []
    for filename, file in list(files.items()):
        if file and not file.installed_as and key in file.text:
            nodes = list(_nodes(file.text))
            functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
            for line in sorted({node.lineno for node in nodes if _adds_to(node, key)}):
                around = [one.name for one in functions if one.lineno <= line <= (one.end_lineno or 0)]
                found.append(CodeLine(filename, line, around[-1] if around else "<module>"))
    return found


def _nodes(text: str) -> Iterator[ast.expr | ast.stmt]:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.expr | ast.stmt))
    return iter(())


def _adds_to(node: ast.AST, key: str) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr in _ADDING_METHODS and _last_name(node.func.value) == key
    if isinstance(node, ast.AugAssign):
        return _last_name(node.target) == key
    if isinstance(node, ast.Assign) and (targets := [one for one in node.targets if _last_name(one) == key]):
        return isinstance(targets[0], ast.Subscript) or key in map(_last_name, ast.walk(node.value))
    return False


def _last_name(node: ast.AST) -> str | None:
    """Return `history` for each of `history`, `self.history` and `self.history["loss"]`."""
    if isinstance(node, ast.Subscript):
        return _last_name(node.value)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "setdefault":
        return _last_name(node.func.value)
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None
