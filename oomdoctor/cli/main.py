"""The `oomdoctor` command. A subcommand's module is imported only when it runs."""

from importlib import import_module

import click

from oomdoctor.errors import InputError
from oomdoctor.version import __version__

EXIT_BAD_INPUT = 2

# Each module in this package holds a click command called `command`, and imports nothing heavy at its top.
_MODULES = {
    "run": "run",
    "analyze": "analyze",
    "whatif": "whatif",
    "diff": "diff",
    "list": "list_incidents",
    "show": "show",
    "serve": "serve",
    "upload": "upload",
    "token": "tokens",
    "reanalyze": "reanalyze",
    "worker": "worker",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = import_module(f"oomdoctor.cli.{_MODULES[cmd_name]}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"oomdoctor: {error}", err=True)
            ctx.exit(EXIT_BAD_INPUT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="oomdoctor")
def main() -> None:
    """Why a PyTorch job ran out of GPU memory, at which line, and what to change."""
