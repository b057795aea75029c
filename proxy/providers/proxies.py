"""Chooses the HTTP proxy for a URL from the environment, by the rules of the openai SDK."""

from ipaddress import ip_address, ip_network
from urllib.request import getproxies

from yarl import URL

from middleware.errors import ApiError


def proxy_for(url: str) -> str | None:
    """The proxy's URL, or None to connect directly. Raises ApiError for a proxy that we cannot use."""
    settings = getproxies()
    target = URL(url)
    setting = target.scheme if settings.get(target.scheme) else "all"
    proxy = settings.get(setting)
    if not proxy:
        return None
    if any(_exempts(entry.strip(), target) for entry in settings.get("no", "").split(",")):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    if not _is_http_proxy(proxy):
        # The value is left out, since it may hold a password.
        message = (
            f"{setting.upper()}_PROXY is not an http:// or https:// proxy, and SOCKS is not supported. "
            f"Set {target.scheme.upper()}_PROXY to an HTTP proxy, or add the provider's host to NO_PROXY."
        )
        raise ApiError(502, message, "unusable_proxy", headers={"x-should-retry": "false"})
    return proxy


def _is_http_proxy(proxy: str) -> bool:
    try:
        url = URL(proxy)
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.host)


def _exempts(entry: str, target: URL) -> bool:
    """Whether one entry of NO_PROXY covers the target. As in curl, a malformed entry covers nothing."""
    if entry == "*":
        return True
    if not entry:
        return False
    try:
        return _matches(_as_pattern(entry), target)
    except ValueError:
        return False


def _as_pattern(entry: str) -> URL:
    """An entry as a URL. The scheme `all` is any scheme, and a host that starts with `*` is a domain."""
    if "://" in entry:
        return URL(entry)
    address, slash, prefix_length = entry.partition("/")
    if _is_address(address):
        host = f"[{address}]" if ":" in address else address
        return URL(f"all://{host}{slash}{prefix_length}")
    if entry.lower() == "localhost" or entry.startswith("["):
        return URL(f"all://{entry}")
    if slash or not entry.isascii():
        raise ValueError("Not a domain")
    if entry.startswith("*."):
        return URL(f"all://{entry}")
    return URL(f"all://*{entry}")


def _matches(pattern: URL, target: URL) -> bool:
    if pattern.scheme not in ("all", target.scheme):
        return False
    if _unusual_port(pattern) not in (None, _unusual_port(target)):
        return False
    wanted, host = pattern.host or "*", target.host or ""
    prefix_length = pattern.path.removeprefix("/")
    if prefix_length and _is_address(wanted):
        return ip_address(host) in ip_network(f"{wanted}/{prefix_length}", strict=False)
    if wanted == "*":
        return True
    if wanted.startswith("*."):
        return host.endswith(wanted[1:])
    if wanted.startswith("*"):
        return f".{host}".endswith(f".{wanted[1:]}")
    return host == wanted


def _unusual_port(url: URL) -> int | None:
    """The SDK treats a scheme's own port as no port, so `host:443` does not exempt `https://host`."""
    return None if url.is_default_port() else url.explicit_port


def _is_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True
