"""Who else uses a request's provider key. A request that shares it cannot reach what the provider keeps."""

from starlette.types import Scope

from middleware.support import Json

from ..config import Config
from ..routing.clients import Clients


class Sharing:
    """The rule, under one config. Each answer is words for an error's message, or None for nobody."""

    def __init__(self, config: Config, clients: Clients) -> None:
        self._has_tenants = len(config.auth.keys) > 1
        self._is_open = config.auth.anonymous
        self._clients = clients

    def for_ids(self, user: str, scope: Scope, body: Json) -> str | None:
        """Whose responses and items a request might name. `user` is from its token or X-User-Id."""
        if self._has_tenants:
            return "other tenants"
        if user or self._clients.names_user(scope, body):
            return "other users"
        return None

    def for_account(self, user: str, scope: Scope, body: Json) -> str | None:
        """The same, for a call that can list or delete what it has no id of, which no stranger may do."""
        return "all anonymous callers" if self._is_open else self.for_ids(user, scope, body)
