"""The commands and their options."""

from argparse import Action, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from functools import partial
from typing import Any

AddCommand = Callable[..., ArgumentParser]

_ONLY_TENANT = "only this tenant (default: all)"
_ONLY_USER = "only this user's"
_WHOSE = "whose it is, if several tenants have this id"


def parser() -> ArgumentParser:
    top = ArgumentParser(
        prog="backscroll",
        description="An OpenAI-compatible proxy that gives any model a memory.",
        epilog="To try it, run `backscroll serve`, and then `backscroll chat` in another terminal.",
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)
    command = partial(_add_command, commands.add_parser)
    _add_server_commands(command)
    _add_chat_command(command)
    _add_store_commands(command)
    _add_transfer_commands(command)
    return top


def _add_command(
    add_parser: AddCommand,
    name: str,
    function: str,
    summary: str,
    details: str = "",
    tenant: str = "",
    user: str = "",
) -> ArgumentParser:
    """`function` is "module:name" in this package. `tenant` and `user` are those options' help, if any."""
    command = add_parser(name, help=summary, description=f"{summary} {details}")
    command.add_argument("--config", metavar="FILE", help="the config file (default: ./config.yaml)")
    if tenant:
        command.add_argument("--tenant", metavar="NAME", type=_tenant, help=tenant)
    if user:
        command.add_argument("--user", metavar="USER", help=user)
    command.set_defaults(function=function)
    return command


def _add_server_commands(command: AddCommand) -> None:
    serve = command("serve", "setup:serve", "Run the server.", "Without a config file, defaults apply.")
    serve.add_argument("--host", help="the address to listen on; any but loopback needs keys")
    serve.add_argument("--port", type=int, help="the port to listen on (default: 4000)")
    serve.add_argument("--workers", type=int, metavar="N", help="how many processes to run (default: 1)")

    command("init", "setup:init", "Write a commented config file.", "An existing file is never replaced.")
    command("check", "setup:check", "Check the config, list its routes and try its store.")
    command(
        "encrypt",
        "encrypt:encrypt",
        "Bring all that is stored under the first of store.encryption_keys.",
        "Servers may go on running. If it is stopped, run it again.",
    )


def _add_chat_command(command: AddCommand) -> None:
    chat = command(
        "chat",
        "chat:chat",
        "Talk to a running server.",
        "Each line of input is one message. Ctrl-C stops a reply, and Ctrl-D leaves.",
        tenant="whose key to take from the config, if it has several tenants",
        user="the end user to talk as (default: none)",
    )
    chat.add_argument("--id", help="the conversation to start or continue (default: a new one)")
    chat.add_argument("--model", help="the model or route (default: the first that the server lists)")
    chat.add_argument("--url", help="the server's address (default: the config's)")
    chat.add_argument("--key", help="the API key (default: BACKSCROLL_API_KEY, or one from the config)")


def _add_store_commands(command: AddCommand) -> None:
    listing = command(
        "list", "listing:list_", "List conversations, the latest first.", tenant=_ONLY_TENANT, user=_ONLY_USER
    )
    listing.add_argument("--json", action="store_true", help="print one JSON object for each")

    search = command(
        "search",
        "listing:search",
        "Find the conversations that have all of some words, the latest first.",
        tenant=_ONLY_TENANT,
        user=_ONLY_USER,
    )
    search.add_argument("words", nargs="+", metavar="WORDS", help="in any case, alone or in longer words")
    search.add_argument("--json", action="store_true", help="print one JSON object for each")

    show = command("show", "conversations:show", "Print a conversation.", tenant=_WHOSE)
    show.add_argument("id", metavar="ID", help="the conversation's id")
    show.add_argument("--all", action="store_true", help="include superseded messages")
    show.add_argument("--json", action="store_true", help="print one JSON object, which `import` can read")

    delete = command(
        "delete",
        "conversations:delete",
        "Erase a conversation, or a user, for good.",
        tenant=_WHOSE,
        user="erase this user's conversations and note; with an ID, only that one, if it is theirs",
    )
    delete.add_argument("id", nargs="?", metavar="ID", help="the conversation's id")


def _add_transfer_commands(command: AddCommand) -> None:
    export = command(
        "export",
        "transfer:export",
        "Write conversations to standard output, as JSON Lines.",
        "`import` restores them exactly, in any store.",
        tenant=_ONLY_TENANT,
        user="only this user's conversations, and their note",
    )
    export.add_argument("ids", nargs="*", metavar="ID", help="only these conversations (default: all)")

    load = command(
        "import",
        "transfer:import_",
        "Add conversations from Backscroll, ChatGPT, Claude, Open WebUI, data sets or lists of messages.",
        "What the store already has is not added again, and a bad file adds nothing.",
        tenant="who gets them (default: the tenant that an export names, or the config's only one)",
        user="the owner of those that have none, and of one person's chats from Open WebUI",
    )
    load.add_argument(
        "files", nargs="+", metavar="FILE", help="JSON, JSON Lines or a zip, or - for standard input"
    )
    load.add_argument(
        "--id",
        help="the id for a file of messages (default: its name, less the extension), or a prefix for many",
    )
    load.add_argument(
        "--expired",
        choices=("renew", "skip"),
        help="count conversations older than store.ttl as active now, or leave them out (default: refuse)",
    )


class _Version(Action):
    """Prints the version. The built-in action needs it up front, which would slow every command."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(parser.prog, version("backscroll"))
        parser.exit()


def _tenant(name: str) -> str:
    if not 0 < len(name.encode()) <= 256:
        raise ArgumentTypeError("must be 1 to 256 bytes")
    return name
