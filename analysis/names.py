"""Users' names as parts of paths."""

import re


def safe_name(name: str) -> str:
    """A name as one part of a path, on disk or in a ROOT file. Different names stay different.

    >>> safe_name("S++ 400"), safe_name("../t:t")
    ('S++ 400', '%2E.%2Ft%3At')
    """
    return re.sub(r"^[. ]|[^\w .+-]", lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), name)
