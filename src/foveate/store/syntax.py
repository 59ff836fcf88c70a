"""What can be told from a module's text, without running it."""

import ast
import importlib.util
from collections.abc import Iterable, Iterator
from contextlib import suppress

import xxhash

IMPORTING_CALLS = ("import_module", "__import__", "require")


def parse(text: bytes) -> ast.Module:
    """The syntax tree, without docstrings and `reusable = True`. A text with a syntax error becomes one constant."""
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return ast.Module([ast.Expr(ast.Constant(text))], [])
    drops_prose = b".__doc__" not in text  # a docstring may be a prompt
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            node.body = [statement for statement in node.body if not _declares_reusable(statement)]
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and drops_prose and ast.get_docstring(node):
            del node.body[0]
    return tree


def digest(tree: ast.Module) -> str:
    """A hash that comments and formatting do not change."""
    return xxhash.xxh3_64_hexdigest(ast.dump(tree).encode())


def imports(node: ast.AST, package: str) -> Iterator[str]:
    """The names imported anywhere below a node. Some of them are attributes rather than modules."""
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    match node:
        case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
            children = node.orelse
        case ast.Import():
            yield from (alias.name for alias in node.names)
        case ast.ImportFrom():
            with suppress(ImportError):  # a relative import that leaves its package
                origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{origin}.{alias.name}" for alias in node.names)
        case ast.Call(ast.Name(id=called) | ast.Attribute(attr=called), [ast.Constant(str(name)), *_]):
            if called in IMPORTING_CALLS:
                yield name
    for child in children:
        yield from imports(child, package)


def literal_constants(tree: ast.Module) -> Iterator[tuple[str, object]]:
    """The names and values of a module's constants that depend on nothing else, such as `LIMIT = 2**10`."""
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) if name.isupper():
                if not any(isinstance(node, ast.Name | ast.Call | ast.Lambda) for node in ast.walk(value)):
                    yield name, eval(compile(ast.Expression(value), "<constant>", "eval"))


def _declares_reusable(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign([ast.Name("reusable")]) | ast.AnnAssign(ast.Name("reusable")):
            return True
    return False
