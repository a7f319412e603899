"""YAML as users type it, validated into settings, with errors that give the file, line and key."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter, ValidationError
from yaml.reader import Reader

from briki.errors import BrikiError, nearest
from briki.settings import UnknownKeyError

MAX_BYTES = 4_000_000
MAX_VALUES = 500_000

T = TypeVar("T")
Keys = Sequence[str | int]


def read_text(path: Path) -> str:
    """The text of a YAML file, in any encoding that YAML allows."""
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise BrikiError(
                f"{path}: over the limit of {MAX_BYTES // 10**6} MB. Is this the right file? "
                "Shorten lists of files with globs."
            )
        return Reader(data).buffer.removeprefix("\ufeff").removesuffix("\0")
    except OSError as error:
        raise BrikiError(f"{path}: {error.strerror}. Check the path.") from None
    except yaml.YAMLError as error:
        raise BrikiError(f"{path}: not text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None


class Document:
    """A YAML file in which every scalar is text until a setting gives it a type.

    So a sample may be called `400` or `no`, and `1e3` is a number.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[tuple[str | int, ...], int] = {}
        try:
            root = yaml.compose(read_text(path), yaml.SafeLoader)
            if not isinstance(root, yaml.MappingNode):
                raise BrikiError(f"{path}: holds no settings. Write one 'key: value' on each line.")
            self.content: dict[str, Any] = self._convert(root, ())
        except RecursionError:
            raise BrikiError(f"{path}: nested without end. Remove the alias that refers to itself.") from None
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise BrikiError(
                f"{path}{line}: not valid YAML ({error.problem}). Indent with spaces, "
                "and put quotes around values that start with * or contain ': '."
            ) from None

    def _convert(self, node: yaml.Node, keys: tuple[str | int, ...]) -> Any:
        self._lines.setdefault(keys, node.start_mark.line + 1)
        if len(self._lines) > MAX_VALUES:
            raise BrikiError(f"{self.path}: over the limit of {MAX_VALUES} values. Use fewer aliases.")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*keys, index)) for index, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            return None if node.value and node.tag.endswith(":null") else node.value
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key, value in node.value:
            name = str(key.value)
            self._lines[*keys, name] = key.start_mark.line + 1
            if name in own:
                raise self.error((*keys, name), "this key appears twice. Rename or remove one.")
            own[name] = self._convert(value, (*keys, name))
        merged = own.pop("<<", [])
        for parent in merged if isinstance(merged, list) else [merged]:
            if not isinstance(parent, dict):
                raise self.error((*keys, "<<"), "only mappings can be merged. Name an anchor of one.")
            inherited = parent | inherited
        return inherited | own

    def error(self, keys: Keys, message: str) -> BrikiError:
        """An error about the value at `keys`, with the line of its nearest written parent."""
        written = next(tuple(keys[:n]) for n in range(len(keys), -1, -1) if tuple(keys[:n]) in self._lines)
        line = f", line {self._lines[written]}" if written else ""
        where = f"{'.'.join(map(str, keys))}: " if keys else ""
        return BrikiError(f"{self.path}{line}: {where}{message}")

    def require_known(self, keys: Keys, name: str, valid: Collection[str], kind: str) -> None:
        """Stop unless the `name` written at `keys` is one of the `valid` names of its `kind`."""
        if name not in valid:
            raise self.error(keys, f"there is no {kind} {name!r}. {nearest(name, sorted(valid))}")

    def validate(self, kind: type[T], value: Any, at: Keys = ()) -> T:
        """Turn `value`, which stands at the keys `at`, into a `kind`."""
        try:
            return TypeAdapter(kind).validate_python(value)
        except ValidationError as failure:
            problem = failure.errors()[0]
        keys = [*at, *(key for key in problem["loc"] if key != "[key]")]
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, UnknownKeyError):
            keys.append(cause.key)
        if problem["input"] == "":
            message = "has no value. Fill it in, or remove the line."
        elif cause is not None:
            message = str(cause)
        elif problem["type"] == "missing":
            message = "this key is missing. Add it."
        elif problem["type"] == "literal_error":
            valid = problem["ctx"]["expected"].split("'")[1::2]
            message = f"{problem['input']!r} is not known. {nearest(str(problem['input']), valid)}"
        else:
            mapping = problem["type"] in ("model_type", "dict_type")
            expected = "should be a mapping of 'key: value' pairs" if mapping else problem["msg"]
            message = f"{expected.removeprefix('Input ')}, but is {str(problem['input'])[:80]!r}."
            if problem["type"] == "float_parsing" and "," in problem["input"]:
                message += " Write a decimal point, not a comma."
        raise self.error(keys, message)
