"""The `gpuwarden` command. Each subcommand is imported when it runs, which keeps `check` quick to start."""

import atexit
import gc
import io
import sys
from importlib import import_module
from keyword import iskeyword
from typing import Any

import click

from webhook import __version__
from webhook.model.errors import InputError

COMMANDS = (
    "serve",
    "check",
    "test",
    "fit",
    "status",
    "why",
    "plan",
    "bump",
    "usage",
    "audit",
    "snapshot",
    "manifests",
    "import",
    "cleanup",
)
BAD_INPUT = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        return getattr(import_module(f"webhook.cli.{name}"), name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        # Imports and snapshots make many objects and little garbage. `serve` chooses its own thresholds.
        gc.set_threshold(1_000_000)
        atexit.register(gc.freeze)  # Python's last collections would only delay the exit.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # On Windows, a pipe's code page lacks most characters.
        try:
            return super().invoke(ctx)
        except InputError as error:
            from webhook.model.text import printable

            for line in str(error).split("\n"):
                click.echo(f"error: {printable(line)}", err=True)
            sys.exit(BAD_INPUT)


@click.group("gpuwarden", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="gpuwarden")
def main() -> None:
    """A GPU admission webhook for Kubernetes.

    Exit status: 0 if all is fine, 1 if something is denied, does not fit or fails a test, 2 for bad input or usage.
    """


def kubectl_plugin() -> None:
    """Run as `kubectl-gpuwarden`, which kubectl starts for `kubectl gpuwarden`."""
    main(prog_name="kubectl gpuwarden")
