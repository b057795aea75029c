"""The ways to a provider. `RouteUpstream` tries a route's endpoints in turn, each over its `Transport`."""

from .endpoint import Endpoint
from .fallbacks import RouteUpstream
from .transports import Transports

__all__ = ["Endpoint", "RouteUpstream", "Transports"]
