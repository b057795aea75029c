"""The ways to a provider. `RouteUpstream` tries a route's endpoints in turn, each over its `Transport`."""

from .attempts import Answerer
from .endpoint import Endpoint
from .fallbacks import RouteUpstream
from .forms import Form, read_form
from .other_calls import OtherCall, pass_on
from .transports import Transports

__all__ = ["Answerer", "Endpoint", "Form", "OtherCall", "RouteUpstream", "Transports", "pass_on", "read_form"]
