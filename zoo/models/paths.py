"""Finding this machine's paths in what is about to leave it. A path may name a user, a hospital or a patient."""

import re
from collections.abc import Iterator
from typing import Any

# Absolute, home, parent, drive and share paths, also as Markdown escapes them. Not URLs, org/name or IDH/1p19q.
LOCAL_PATH = re.compile(
    r"""(?:
        (?<![\w/.)\]<%+*])/(?:[^\s/"'<>|]+/|[\w-]+\.[A-Za-z])
        | (?<!\w)(?:~\w*|\.\.)[/\\]+\w
        | (?<!\w)[A-Za-z]:(?:\\+|/(?!/))\w
        | (?<![\w\\])\\{2,4}[\w.-]+\\+\w
        | \bfile://
    )[^\s"'`]*""",
    re.VERBOSE,
)


def local_paths(value: Any) -> Iterator[str]:
    """Yield the paths in a text, or in any key or value of parsed JSON."""
    if isinstance(value, str):
        yield from (match[0] for match in LOCAL_PATH.finditer(value))
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from local_paths(item)
