"""Users' names and patterns as paths."""

import glob
import os
import re
from pathlib import Path


def safe_name(name: str) -> str:
    """A name as one part of a path, on disk or in a ROOT file. Different names stay different.

    >>> safe_name("S++ 400"), safe_name("../t:t")
    ('S++ 400', '%2E.%2Ft%3At')
    """
    return re.sub(r"^[. ]|[^\w .+-]", lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), name)


def locate(folder: Path, path: str) -> Path:
    """A path written in a card that lies in `folder`."""
    return folder.absolute() / (Path(path).expanduser() if path.startswith("~/") else path)


def matches(folder: Path, pattern: str) -> list[str]:
    """What a path or glob stands for, in order and relative to `folder`."""
    relative = os.path.relpath(locate(folder, pattern), folder) if pattern.startswith("~/") else pattern
    if os.path.exists(os.path.join(folder, relative)):  # noqa: PTH110, PTH118
        return [relative]
    return sorted(glob.glob(relative, root_dir=folder, recursive=True))  # noqa: PTH207
