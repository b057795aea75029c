"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import argparse
import importlib
import sys


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="backscroll", description="An OpenAI-compatible proxy that gives any model a memory."
    )
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, function: str, text: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text)
        sub.add_argument(
            "--config", metavar="FILE", help="the config file (default: ./config.yaml, if there is one)"
        )
        sub.set_defaults(function=function)
        return sub

    serve = command("serve", "setup:serve", "Run the server.")
    serve.add_argument("--host", help="the address to listen on; any but loopback needs keys")
    serve.add_argument("--port", type=int, help="the port to listen on (default: 4000)")
    serve.add_argument("--workers", type=int, metavar="N", help="how many processes to run (default: 1)")
    return top


def main() -> None:
    arguments = parser().parse_args()
    from middleware.errors import ApiError, ConfigError

    module, _, function = arguments.function.partition(":")
    try:
        getattr(importlib.import_module(f".{module}", __name__), function)(arguments)
    except (ApiError, ConfigError) as error:
        sys.exit(f"backscroll: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
