"""Keeping credentials out of text that is shown or stored."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"

_NAME = r"(?:passw|pwd|secret|token|credential|signature|(?:api|access|account|private)[-_.]?key)"
_SETTING = rf"(?i){_NAME}|authorization|jaas|^key$|key\.pem|connection_string"
_IN_URL = r"""(?<=://)(?:[^/\s'"]{1,500}|[^/\s'":]{1,100}:(?!\d+/)[^\s'"@]{1,400})(?=@)"""
_IN_TEXT = (
    _IN_URL,
    rf"""(?i)(?P<name>{_NAME}[\w.-]{{0,40}}['"]? ?[=:] ?b?(?P<quote>['"])).*?(?=(?P=quote))""",
    rf"""(?i)(?P<name>(?:{_NAME}[\w.-]{{0,40}}|[?&]sig|[?&]key)=|password: )[^\s&;'",)]+""",
    r"""(?P<name>\bBearer |(?i:authorization)['"]?[=:] ?['"]?\w+ )[\w.~+/=-]{4,}""",
)
_SHORTEST = 4  # hiding every "a" would leave nothing to read
_PIECE = 24  # an error may show only the beginning and the end of a long one
_MOST = 1000

_known: dict[str, None] = {}  # oldest first


def remember(settings: Mapping[str, Any]) -> None:
    """The credentials among `settings` will be hidden wherever they turn up."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            remember(value)
        elif isinstance(value, str):
            passwords = [unquote(user.partition(":")[2]) for user in re.findall(_IN_URL, value)]
            for secret in [value] if re.search(_SETTING, str(name)) else passwords:
                forms = [secret, repr(secret)[1:-1]] if len(secret) >= _SHORTEST else []
                _known.update(dict.fromkeys(forms))
    for secret in list(_known)[:-_MOST]:
        _known.pop(secret, None)


def hidden(text: str) -> str:
    for secret in sorted(_known.copy(), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
        if len(secret) > _PIECE and (secret[:_PIECE] in text or secret[-_PIECE:] in text):
            head, tail = re.escape(secret[:_PIECE]), re.escape(secret[-_PIECE:])
            text = re.sub(rf"{head}[^\s']*|[^\s']{{0,200}}{tail}", HIDDEN, text)
    for pattern in _patterns():
        text = pattern.sub(lambda match: match.groupdict().get("name", "") + HIDDEN, text)
    return text


@cache
def _patterns() -> list[re.Pattern[str]]:
    return list(map(re.compile, _IN_TEXT))
