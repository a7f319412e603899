"""A user's Python files as text: finding those that a search imports, and running them without their folder."""

import ast
import builtins
import importlib.util
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from briki.errors import BrikiError

_NUMBA_DECORATORS = ("jit", "njit", "vectorize", "guvectorize")


class Module(NamedTuple):
    """A module by its dotted name within the user's folder. A package without `__init__.py` has no text."""

    name: str
    path: str
    text: str
    is_package: bool = False


def _imported(module: Module) -> Iterator[str]:
    """Every name that an import statement anywhere in the module could load."""
    try:
        tree = ast.parse(module.text)
    except (SyntaxError, ValueError):  # running the module reports it, with its line
        return
    package = module.name.split(".")[: None if module.is_package else -1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)


def _read(name: str, path: Path) -> Module:
    try:
        return Module(name, str(path), importlib.util.decode_source(path.read_bytes()), path.name == "__init__.py")
    except (OSError, SyntaxError, UnicodeError) as error:
        raise BrikiError(f"{path}: the search imports it, but it cannot be read ({error}). Save it as UTF-8.") from None


def _installed(name: str) -> bool:
    """Whether Python knows a top-level name as anything but a bare folder."""
    return getattr(importlib.util.find_spec(name), "origin", None) is not None


def _along(folder: Path, name: str) -> Iterator[Module]:
    """The modules under `folder` that importing a dotted name runs, outermost first."""
    parts = name.split(".")
    if parts[0] == "briki":
        return
    for depth in range(1, len(parts) + 1):
        prefix, place = ".".join(parts[:depth]), folder.joinpath(*parts[:depth])
        if (place / "__init__.py").is_file():
            yield _read(prefix, place / "__init__.py")
        elif place.with_suffix(".py").is_file():
            yield _read(prefix, place.with_suffix(".py"))
            return
        elif place.is_dir() and (depth > 1 or not _installed(prefix)):
            yield Module(prefix, str(place), "", is_package=True)
        else:
            return


def gather(path: str, text: str) -> tuple[Module, ...]:
    """A file, then the modules and packages beside it that it imports, directly or through each other."""
    found = [Module(Path(path).stem.replace(".", "_"), path, text)]
    for module in found:
        names = list(_imported(module))
        for name in names:
            if name.endswith(".*"):  # a package's `__all__` may name any of its modules
                home = Path(path).parent.joinpath(*name.split(".")[:-1])
                names += [name[:-1] + file.stem for file in sorted(home.glob("[!_]*.py")) if file.stem.isidentifier()]
            found += [new for new in _along(Path(path).parent, name) if all(new.name != old.name for old in found)]
    return tuple(found)


def _without_disk_caches(tree: ast.Module) -> ast.Module:
    """Drop `cache` from numba's decorators. It needs the file, and misses a change in any other module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _NUMBA_DECORATORS:
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "cache"]
    return tree


class _Importer(MetaPathFinder, Loader):
    """Serves modules from their text, inside a package of their own.

    So two searches, or two versions of one, can each have a `helpers` in the same process.
    """

    def __init__(self, package: str, modules: Sequence[Module]) -> None:
        self._package = package
        self._modules = {f"{package}.{module.name}": module for module in modules}
        self._modules[package] = Module("", package, "", is_package=True)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        module = self._modules.get(name)
        return ModuleSpec(name, self, is_package=module.is_package) if module else None

    def exec_module(self, module: ModuleType) -> None:
        _, path, text, _ = self._modules[module.__name__]
        vars(module).update(__file__=path, __builtins__=vars(builtins) | {"__import__": self._import})
        linecache.cache[path] = (len(text), None, text.splitlines(True), path)
        exec(compile(_without_disk_caches(ast.parse(text, path)), path, "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        ours = not level and f"{self._package}.{name.partition('.')[0]}" in self._modules
        if ours:  # as if it were a relative import from the top of the package
            globals, level = {"__package__": self._package}, 1
        return __import__(name, globals, locals, fromlist, level)


@cache
def execute(modules: tuple[Module, ...]) -> ModuleType:
    """Run the first of some gathered modules. Its imports find the others, and never their files."""
    package = f"briki_search_{sha256(repr(modules).encode()).hexdigest()[:16]}"
    sys.meta_path.insert(0, _Importer(package, modules))
    return import_module(f"{package}.{modules[0].name}")


@contextmanager
def defined_by(function: Callable[..., Any]) -> Iterator[None]:
    """Lay an exception at the line where `function` is defined, unless it passes through a line of the user's."""
    try:
        yield
    except Exception as error:
        if code := getattr(function, "__code__", None):
            vars(error).setdefault("briki_place", (code.co_filename, code.co_firstlineno))
        raise


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """Add a sentence to what `explain` says of an exception."""
    try:
        yield
    except Exception as error:
        vars(error)["briki_advice"] = advice
        raise


def explain(error: BaseException, modules: Sequence[Module]) -> str | None:
    """An exception with the last line of the modules that it passed through, if there is one."""
    places = [vars(error).get("briki_place", ("", 0))]
    places += [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename, error.lineno))
    places = [place for place in places if place[0] in {module.path for module in modules}]
    if not places:
        return None
    (path, line), outer = places[-1], [line for path, line in places if path == modules[0].path]
    through = f" (from {modules[0].path}, line {outer[-1]})" if outer and path != modules[0].path else ""
    advice = vars(error).get("briki_advice", "")
    return f"{path}, line {line}{through}: {type(error).__name__}: {error}\n{advice}".strip()
