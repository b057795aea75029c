"""The forms that single values take: hosts, URLs, origins, globs, keys and the sources of ids."""

import re
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/?#*@\s]+|\*|null")
_SOURCE_NAMES = {
    "header": re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII),
    "body": re.compile(r"[^.\s]+(\.[^.\s]+)*"),
}
_CREDENTIALS = ("authorization", "proxy-authorization", "x-api-key", "api-key", "cookie")


class IdSource(NamedTuple):
    """A place in a request that may hold an id."""

    part: str  # "header" or "body".
    name: str  # A header's name, or a dotted path.

    def __str__(self) -> str:
        return f"{self.part}:{self.name}"


def is_loopback(host: str) -> bool:
    if host.lower() == "localhost":
        return True
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return False


def host_and_port(host: str, port: int) -> str:
    """An address as it stands in a URL, where an IPv6 host needs brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_glob(name: str) -> bool:
    return any(character in name for character in "*?[")


def fits_header(text: str) -> bool:
    return re.fullmatch(r"[ -~]+", text) is not None


def is_header_name(text: str) -> bool:
    return _SOURCE_NAMES["header"].fullmatch(text) is not None


def is_base_url(text: str) -> bool:
    """Whether this is an http:// or https:// URL with no user or password."""
    try:
        url = urlsplit(text)
        port = url.port
    except ValueError:
        return False
    if not url.hostname or port == 0:
        return False
    return url.scheme in ("http", "https") and url.username is None


def as_origin(text: str) -> str:
    """A web origin as a browser sends it. Raises ValueError for one that no browser would."""
    origin = text.strip().lower().rstrip("/")
    if not _ORIGIN.fullmatch(origin):
        raise ValueError(
            '`cors_origins` takes "*", or origins such as https://app.example, with no path or wildcard'
        )
    if origin.startswith("https:"):
        return origin.removesuffix(":443")
    return origin.removesuffix(":80")


def as_id_source(text: str) -> IdSource:
    """Reads `header:NAME` or `body:dotted.path`. Raises ValueError for anything else."""
    part, _, name = text.partition(":")
    part, name = part.strip().lower(), name.strip()
    if part not in _SOURCE_NAMES or not _SOURCE_NAMES[part].fullmatch(name):
        raise ValueError(f'`{text}` is not a source. Write "header:NAME" or "body:dotted.path"')
    if part == "header" and name.lower() in _CREDENTIALS:
        raise ValueError(f"`{text}` holds a credential, and ids are stored and shown. Name another header")
    return IdSource(part, name)
