"""The command line. Each command calls its Python twin, and prints the result for people or as JSON."""

import gc
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

import confshape
from confshape.cli import browse, doctor, models, remote, starting, sweeps
from confshape.errors import InputError, SweepError

app = typer.Typer(
    help="Fast hyperparameter sweeps for classifiers whose mistakes matter.",
    epilog="All state lives in $CONFSHAPE_HOME (default: ./.confshape).",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# In the order in which --help lists them.
_COMMANDS: tuple[Callable[..., None], ...] = (
    *(starting.init, starting.examples, starting.schema),
    *(sweeps.run, sweeps.check, sweeps.list_sweeps),
    *(browse.show, browse.report, browse.analyze, browse.ui),
    *(models.pick, models.evaluate, models.predict),
    *(remote.follow, remote.stop, remote.fetch),
    *(sweeps.retry, sweeps.replay, sweeps.delete, sweeps.reproduce),
    doctor.doctor,
)
for command in _COMMANDS:
    app.command(command.__name__.removesuffix("_sweeps"))(command)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"confshape {confshape.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Its options act in their callbacks, before any command."""


def main() -> None:
    # The place in our source says nothing to the user of a command.
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except (InputError, SweepError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        # Spares the exit a walk over all that the libraries have made.
        gc.freeze()
