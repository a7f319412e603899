"""Files behind URLs: their file system, whether they have changed, and their names without secrets."""

import hashlib
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from briki.errors import BrikiError

TIMEOUT = 60  # seconds


def is_url(path: object) -> bool:
    """Whether `path` names a protocol, as in root://host//file."""
    return isinstance(path, str) and "://" in path


def public(path: str) -> str:
    """A path or URL as results may show it. A password is dropped, and a query, which may hold a token, is hashed.

    >>> public("https://me:secret@host/a.root?authz=secret")
    'https://host/a.root?a25024dd'
    """
    if not is_url(path):
        return path
    scheme, _, rest = path.partition("://")
    address, _, query = rest.partition("?")
    host, slash, file = address.partition("/")
    hashed = f"?{hashlib.sha256(query.encode()).hexdigest()[:8]}" if query else ""
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{file}{hashed}"


def modules_for(path: str) -> list[str]:
    """The optional libraries that reading `path` needs."""
    return ["XRootD"] if path.startswith("root://") else []


def require_client(url: str) -> None:
    """Stop if `url` needs the `xrootd` extra and it is not installed."""
    if modules_for(url) and not (find_spec("XRootD") and find_spec("fsspec_xrootd")):
        raise BrikiError(
            f"{public(url)}: needs XRootD. Install briki with its 'xrootd' extra (in a clone: pip install '.[xrootd]')."
        )


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, which remembers no listing, and the path in it."""
    import fsspec

    require_client(url)
    options: dict[str, Any] = {"use_listings_cache": False}
    if modules_for(url):
        options["timeout"] = TIMEOUT
    try:
        return fsspec.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        raise BrikiError(f"{public(url)}: cannot be reached ({error}). Check the protocol.") from None


def stamp(info: Mapping[str, Any]) -> str:
    """What a file system's `info` holds that changes with a file's content. It is empty if there is nothing."""
    keys = ("ETag", "etag", "generation", "mtime", "LastModified", "Last-Modified", "created")
    return next((str(info[key]) for key in keys if info.get(key)), "")
