"""The program, and how errors become messages and exit statuses."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from baton.cli.catalogue import Commands
from baton.cli.display.terminal import printable
from baton.cli.options import flag
from baton.core.errors import BatonError, Code
from baton.system.garbage import collect_seldom
from baton.system.imports import import_structlog
from baton.system.stderr import outlive_stderr

app = typer.Typer(
    name="baton",
    cls=Commands,
    help="Runs language-model agent tasks, one or a million, and returns checked results.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("baton-mesh"))
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, flag("--version", "Print Baton's version.", callback=_print_version)
    ] = False,
) -> None:
    """Takes the options that come before any command."""


_BAD_USAGE = frozenset(
    {
        Code.INVALID_CONFIG,
        Code.INVALID_WORKFLOW,
        Code.INVALID_INPUT,
        Code.LIMIT_EXCEEDED,
        Code.NOT_FOUND,
        Code.CONFLICT,
        Code.UNAUTHENTICATED,
        Code.FORBIDDEN,
    }
)


@contextmanager
def _ending_quietly_if_interrupted() -> Iterator[None]:
    """Most of a start is imports, in which pydantic makes Ctrl-C into an error of its own."""
    is_interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if is_interrupted:
            sys.exit(128 + signal.SIGINT)


def main() -> None:
    """Run the command on the command line."""
    # gRPC's fork handlers are for programs that use it after forking, and they fill the terminal.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    outlive_stderr()
    collect_seldom()
    try:
        with _ending_quietly_if_interrupted():
            import_structlog()
            app()
    except BatonError as error:
        print(f"baton: {printable(error.message)}", file=sys.stderr)
        sys.exit(2 if error.code in _BAD_USAGE else 1)
    except OSError as error:
        print(f"baton: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
