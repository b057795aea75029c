"""Commands that set up and run a server."""

from argparse import Namespace

from ..config import Source


def serve(arguments: Namespace) -> None:
    from ..server import serve

    flags = {
        name: value for name in ("host", "port", "workers") if (value := getattr(arguments, name)) is not None
    }
    serve(Source(arguments.config, flags))
