"""The commands and their options."""

from argparse import Action, ArgumentParser, ArgumentTypeError
from typing import Any


def parser() -> ArgumentParser:
    top = ArgumentParser(
        prog="backscroll",
        description="An OpenAI-compatible proxy that gives any model a memory.",
        epilog="To try it, run `backscroll serve`, and then `backscroll chat` in another terminal.",
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, function: str, text: str, more: str = "", tenant: str = "") -> ArgumentParser:
        sub = commands.add_parser(name, help=text, description=f"{text} {more}")
        sub.add_argument("--config", metavar="FILE", help="the config file (default: ./config.yaml)")
        if tenant:
            sub.add_argument("--tenant", metavar="NAME", type=_tenant, help=tenant)
        sub.set_defaults(function=function)
        return sub

    serve = command("serve", "setup:serve", "Run the server.", "Without a config file, defaults apply.")
    serve.add_argument("--host", help="the address to listen on; any but loopback needs keys")
    serve.add_argument("--port", type=int, help="the port to listen on (default: 4000)")
    serve.add_argument("--workers", type=int, metavar="N", help="how many processes to run (default: 1)")

    command("init", "setup:init", "Write a commented config file.", "An existing file is never replaced.")
    command("check", "setup:check", "Check the config, list its routes and try its store.")

    chat = command(
        "chat",
        "chat:chat",
        "Talk to a running server.",
        "Each line of input is one message. Ctrl-C stops a reply, and Ctrl-D leaves.",
        tenant="whose key to take from the config, if it has several tenants",
    )
    chat.add_argument("--id", help="the conversation to start or continue (default: a new one)")
    chat.add_argument("--model", help="the model or route (default: the first that the server lists)")
    chat.add_argument("--url", help="the server's address (default: the config's)")
    chat.add_argument("--key", help="the API key (default: BACKSCROLL_API_KEY, or one from the config)")

    only, whose = "only this tenant (default: all)", "whose it is, if several tenants have this id"
    listing = command("list", "conversations:list_", "List conversations, the latest first.", tenant=only)
    listing.add_argument("--json", action="store_true", help="print one JSON object for each")

    show = command("show", "conversations:show", "Print a conversation.", tenant=whose)
    show.add_argument("id", metavar="ID", help="the conversation's id")
    show.add_argument("--all", action="store_true", help="include superseded messages")
    show.add_argument("--json", action="store_true", help="print one JSON object, which `import` can read")

    delete = command("delete", "conversations:delete", "Erase a conversation for good.", tenant=whose)
    delete.add_argument("id", metavar="ID", help="the conversation's id")

    export = command(
        "export",
        "transfer:export",
        "Write conversations to standard output, as JSON Lines.",
        "`import` restores them exactly, in any store.",
        tenant=only,
    )
    export.add_argument("ids", nargs="*", metavar="ID", help="only these conversations (default: all)")

    load = command(
        "import",
        "transfer:import_",
        "Add conversations from exports, LangChain histories or OpenAI message lists.",
        "What the store already has is not added again, and a bad file adds nothing.",
        tenant="who gets them (default: the tenant that an export names, or the config's only one)",
    )
    load.add_argument("files", nargs="+", metavar="FILE", help="a file, or - for standard input")
    load.add_argument("--id", help="the id for a file of messages (default: its name, less the extension)")
    load.add_argument(
        "--expired",
        choices=("renew", "skip"),
        help="count conversations older than store.ttl as active now, or leave them out (default: refuse)",
    )
    return top


class _Version(Action):
    """The built-in action needs the version up front, and finding it would slow every command."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(parser.prog, version("backscroll"))
        parser.exit()


def _tenant(name: str) -> str:
    if not 0 < len(name.encode()) <= 256:
        raise ArgumentTypeError("must be 1 to 256 bytes")
    return name
