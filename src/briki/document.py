"""YAML as users type it, validated into settings, with errors that give the file, line and key."""

import re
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

# What makes a line invalid as YAML, and what to do about it.
_SLIPS = {
    r"^ *\t": "it is indented with a tab. Use spaces.",
    r"^\s*```": "``` is not part of a card. Remove that line.",
    r"^\s*[\w-]+:[^\s:]": "its colon has no space after it. Add one.",
    r"^\s*\w+ *=": "it has = for a colon. Write 'key: value'.",
    r"[:,\[-] *\*[^\w]": "a value starts with *. Put quotes around it.",
}
_PASTED_SPACES = re.compile(r"(?m)(?:^|(?<=[:,-]))[ \u00a0\u202f]+|(?<![ \u00a0\u202f])[ \u00a0\u202f]++(?=#|\r?$)")


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> BrikiError:
    """YAML often notices a slip only in the next line, so that before is looked at too."""
    place, lines = error.problem_mark.line if error.problem_mark else 0, text.splitlines()
    for number in range(max(0, place - 1), min(place + 1, len(lines))):
        for slip, remedy in _SLIPS.items():
            if re.search(slip, lines[number].partition(" #")[0]) and not lines[number].lstrip().startswith("#"):
                return BrikiError(f"{path}, line {number + 1}: not valid YAML, since {remedy}")
    return BrikiError(
        f"{path}, line {place + 1}: not valid YAML ({error.problem}). Indent the keys of a block equally, "
        "close each bracket, and put quotes around values that start with * or contain ': '."
    )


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
        self.path, self.text = path, read_text(path)
        self._lines: dict[tuple[str | int, ...], int] = {}
        text = _PASTED_SPACES.sub(lambda spaces: " " * len(spaces[0]), self.text)  # web pages and PDFs have others
        if text.count(",") + text.count("\n") > MAX_VALUES:  # far quicker than parsing
            raise BrikiError(f"{path}: over the limit of {MAX_VALUES} values. Shorten lists of files with globs.")
        try:
            root = yaml.compose(text, yaml.SafeLoader)
            if not isinstance(root, yaml.MappingNode):
                raise BrikiError(f"{path}: holds no settings. Write one 'key: value' on each line.")
            self.content: dict[str, Any] = self._convert(root, ())
        except RecursionError:
            raise BrikiError(f"{path}: nested without end. Remove the alias that refers to itself.") from None
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(path, text, error) from None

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
        for place, (key, value) in enumerate(node.value):
            name = str(key.value)
            self._lines[*keys, name] = key.start_mark.line + 1
            if node.flow_style and value.value == "" and re.fullmatch(r"\w+[:=]\S.*", name):
                raise self.error((*keys, name), "needs a colon and a space before its value, as in {mass: 400}.")
            if place and node.flow_style and name[:1].isdigit() and value.value == "":
                earlier, number = node.value[place - 1]
                raise self.error(
                    (*keys, str(earlier.value)),
                    f"the comma in '{str(number.value)[:40]},{name}' ends the value. Write a decimal point.",
                )
            if name in own:
                raise self.error((*keys, name), "this key appears twice. Rename or remove one.")
            own[name] = self._convert(value, (*keys, name))
        merged = own.pop("<<", [])
        for parent in merged if isinstance(merged, list) else [merged]:
            if not isinstance(parent, dict):
                raise self.error((*keys, "<<"), "only mappings can be merged. Name an anchor of one.")
            inherited = parent | inherited
        return inherited | own

    def _line(self, keys: Keys) -> int | None:
        return next((self._lines[*keys[:n]] for n in range(len(keys), 0, -1) if tuple(keys[:n]) in self._lines), None)

    def error(self, keys: Keys, message: str) -> BrikiError:
        """An error about the value at `keys`, with the line of its nearest written parent."""
        line = f", line {number}" if (number := self._line(keys)) else ""
        where = f"{'.'.join(map(str, keys))}: " if keys else ""
        message = message if len(message) < 1000 else f"{message[:100]}…{message[-300:]}"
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
            problem, *others = failure.errors()
        keys = [*at, *(key for key in problem["loc"] if key != "[key]")]
        cause = problem.get("ctx", {}).get("error")
        if isinstance(cause, UnknownKeyError):
            keys.append(cause.key)
        if problem["input"] == "":
            empty = {self._line([*at, *other["loc"]]) for other in others if other["input"] == ""} - {self._line(keys)}
            lines = [str(line) for line in sorted(filter(None, empty))]
            rest = f", and line{'s' * (len(lines) > 1)} {', '.join(lines[:20])}{' and more' * (len(lines) > 20)} too"
            message = f"has no value. Fill it in{rest * bool(lines)}."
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
