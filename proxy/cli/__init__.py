"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import importlib
import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from .arguments import parser
from .terminal import CommandError, complain


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As in `backscroll list | head`, which calls for no message.
        sys.exit(141)
    except (CommandError, OSError) as error:
        complain(error)
        sys.exit(1)


def _run(arguments: Namespace) -> None:
    from middleware.errors import ApiError, ConfigError

    module_name, _, function_name = arguments.function.partition(":")
    try:
        module = importlib.import_module(f".{module_name}", __name__)
        getattr(module, function_name)(arguments)
    except (ApiError, ConfigError) as error:
        raise CommandError(error) from error
    finally:
        _flush()


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python tries again as it exits.
        raise
