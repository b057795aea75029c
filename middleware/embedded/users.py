"""Which end user a request is for, within its tenant."""

from collections.abc import Callable
from functools import partial

from starlette.types import Scope

from ..errors import ConfigError
from ..history import check_user, user_in

User = Callable[[Scope], str | None]


def user_from(setting: User | str | None) -> Callable[[Scope], str]:
    """The function for a `user` setting. It gives "" for a request that is the tenant's own."""
    if setting is None:
        return user_in
    if callable(setting):
        return partial(_by_function, setting)
    kind, _, name = (part.strip().lower() for part in str(setting).partition(":"))
    if kind == "header" and name:
        return partial(user_in, header=name.encode())
    raise ConfigError('user: expected "header:NAME" or a function.')


def _by_function(function: User, scope: Scope) -> str:
    user = function(scope)
    if user is None:
        return ""
    if not isinstance(user, str):
        raise ConfigError("user: must be a plain function that returns an id as text, or None.")
    return check_user(user.encode(errors="surrogatepass"))
