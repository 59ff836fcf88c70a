"""What can be told from a module's text, without running it."""

import ast
import importlib.util
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

import xxhash

IMPORTING_CALLS = ("import_module", "__import__", "require")
WRITING_CALL = re.compile(r"write|save|dump|^to_")
WRITING_MODES = ("w", "wb", "a", "ab")
NOT_LITERAL = (ast.Name, ast.Call, ast.Attribute, ast.Lambda, ast.comprehension)


def parse(text: bytes) -> ast.Module:
    """The syntax tree, without docstrings. A text with a syntax error becomes one constant; importing it will fail."""
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return ast.Module([ast.Expr(ast.Constant(text))], [])
    if b".__doc__" in text:  # a docstring may be a prompt
        return tree
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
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
        case ast.Call(args=[ast.Constant(str(name)), *_]) if _called_name(node) in IMPORTING_CALLS:
            yield name
    for child in children:
        yield from imports(child, package)


def possible_inputs(node: ast.AST) -> Iterator[str]:
    """The string literals that may name a file to read: all but those in a call that writes.

    An f-string is also given as a pattern, such as `masks/*.png`.
    """
    if isinstance(node, ast.JoinedStr):
        yield "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values)
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    if isinstance(node, ast.Call) and _writes(node):
        return
    for child in ast.iter_child_nodes(node):
        yield from possible_inputs(child)


def environment_variables(tree: ast.Module) -> Iterator[str]:
    """The names in `os.environ[NAME]`, `os.environ.get(NAME)`, `os.getenv(NAME)` and `NAME in os.environ`."""
    for node in ast.walk(tree):
        match node:
            case (
                ast.Subscript(value=holder, slice=ast.Constant(str(name)), ctx=ast.Load())
                | ast.Call(func=holder, args=[ast.Constant(str(name)), *_])
                | ast.Compare(left=ast.Constant(str(name)), comparators=[holder])
            ) if ast.unparse(holder).endswith(("environ", "environ.get", "getenv")):
                yield name


def definitions(scope: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[tuple[str, ast.AST]]:
    """What a module and its classes define just once, by dotted name: a function, or a variable's expression."""
    found: list[tuple[str, ast.AST]] = []
    for statement in scope.body:
        match statement:
            case ast.ClassDef(name=name):
                yield from definitions(statement, f"{prefix}{name}.")
            case ast.FunctionDef(name=name):
                found.append((name, statement))
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                found.append((name, value))
    counts = Counter(name for name, _ in found)
    yield from ((prefix + name, node) for name, node in found if counts[name] == 1)


def names_that_functions_read(tree: ast.Module) -> set[str]:
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]
    return {node.id for function in functions for node in ast.walk(function) if isinstance(node, ast.Name)}


def literal_value(node: ast.AST) -> object:
    """The value of an expression such as `{"a": 2**10}`. Raises ValueError if it depends on anything else."""
    if not isinstance(node, ast.expr) or any(isinstance(inner, NOT_LITERAL) for inner in ast.walk(node)):
        raise ValueError("not a literal")
    return eval(compile(ast.Expression(node), "<literal>", "eval"))


def _writes(call: ast.Call) -> bool:
    name = _called_name(call)
    if name == "open":
        return any(isinstance(mode, ast.Constant) and mode.value in WRITING_MODES for mode in call.args)
    return WRITING_CALL.search(name) is not None


def _called_name(call: ast.Call) -> str:
    match call.func:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return ""
