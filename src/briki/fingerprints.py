"""Hashes by which a change is noticed."""

import json
from hashlib import sha256
from typing import Any


def fingerprint(content: Any) -> str:
    """A hash of bytes, or of anything that JSON can hold."""
    data = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
    return sha256(data).hexdigest()[:32]
