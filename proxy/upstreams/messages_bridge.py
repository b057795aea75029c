"""The way for a Messages request to a provider that has only chat."""

from middleware.support import Json
from middleware.turn import TurnRequest

from ..providers.messages import fit_to_model
from .bridge import Bridge
from .endpoint import Endpoint


class MessagesBridge(Bridge):
    def _fields(self, endpoint: Endpoint, request: TurnRequest) -> Json:
        fields = super()._fields(endpoint, request)
        return fit_to_model(fields, endpoint.model, endpoint.via == "relay", request.route.context_window)
