"""Gathers the commands, and turns their errors into messages and exit codes."""

from __future__ import annotations

import atexit
import gc
import signal
import sys

import typer

from intarsia.errors import BadInputError, IntarsiaError
from intarsia_cli.commands import db, token
from intarsia_cli.commands.candidates import candidates
from intarsia_cli.commands.costs import costs
from intarsia_cli.commands.doctor import doctor
from intarsia_cli.commands.estimate import estimate
from intarsia_cli.commands.explain import explain
from intarsia_cli.commands.export import export
from intarsia_cli.commands.inspect import inspect
from intarsia_cli.commands.jobs import jobs
from intarsia_cli.commands.kernels import kernels
from intarsia_cli.commands.layout import layout
from intarsia_cli.commands.run import run
from intarsia_cli.commands.serve import serve
from intarsia_cli.commands.solve import solve
from intarsia_cli.commands.tune import tune
from intarsia_cli.commands.worker import worker
from intarsia_cli.terminal import say

app = typer.Typer(
    help="Finds the fastest way to run a tensor graph by measuring, and remembers every measurement.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    tune,
    estimate,
    run,
    explain,
    inspect,
    export,
    jobs,
    costs,
    kernels,
    candidates,
    solve,
    layout,
    serve,
    worker,
    doctor,
):
    app.command()(command)
app.add_typer(db.app, name="db")
app.add_typer(token.app, name="token")


def main() -> None:
    # Python would hold Ctrl-C back until native code returns. Commands with something to tidy ask for it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    atexit.register(gc.freeze)  # or Python spends a tenth of a short command looking for cycles as it exits
    try:
        app(prog_name="intarsia")
    except (IntarsiaError, OSError) as error:
        say(f"error: {error}")
        sys.exit(2 if isinstance(error, BadInputError) else 1)
