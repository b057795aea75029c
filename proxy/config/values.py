"""The forms that single values take: hosts, URLs, origins, globs and keys."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/?#*@\s]+|\*|null")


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
