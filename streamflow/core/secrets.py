"""Keeping credentials out of text that is shown or stored."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"

_NAME = r"passw|pwd|secret|token|credential|authorization|signature|(?:api|access|private)[-_.]?key"
_IS_SECRET = re.compile(rf"{_NAME}|jaas|^key$|key\.pem", re.IGNORECASE)
_IN_URL = re.compile(r"(?<=://)[^/\s'\"]{1,500}(?=@)")
_IN_TEXT = [
    _IN_URL,
    *(
        re.compile(pattern, re.IGNORECASE)
        for pattern in (
            rf"""(?P<name>(?:{_NAME})[\w.-]{{0,40}}['"]?\s{{0,3}}[=:]\s{{0,3}}b?(?P<quote>['"])).*?(?=(?P=quote))""",
            rf"""(?P<name>(?:{_NAME}|[?&](?:sig|key))[\w.-]{{0,40}}=)[^\s&;'",)]+""",
            r"(?P<name>\b(?:Bearer|Basic) )[\w.~+/=-]{8,}",
        )
    ),
]
_SHORTEST = 4  # hiding every "a" would leave nothing to read
_MOST = 1000

_known: dict[str, None] = {}  # oldest first


def remember(settings: Mapping[str, Any]) -> None:
    """The credentials among `settings` will be hidden wherever they turn up."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            remember(value)
        elif isinstance(value, str):
            passwords = [unquote(user.partition(":")[2]) for user in _IN_URL.findall(value)]
            for secret in [value] if _IS_SECRET.search(str(name)) else passwords:
                if len(secret) >= _SHORTEST:
                    _known[secret] = None
    for secret in list(_known)[:-_MOST]:
        _known.pop(secret, None)


def hidden(text: str) -> str:
    for secret in sorted(_known.copy(), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    for pattern in _IN_TEXT:
        text = pattern.sub(lambda match: match.groupdict().get("name", "") + HIDDEN, text)
    return text
