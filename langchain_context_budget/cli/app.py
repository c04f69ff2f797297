"""Gathers the subcommands. Each imports the library inside its function, so `--help` starts quickly."""

import gc
import io
import sys

import typer

from langchain_context_budget.adapters.telemetry.terminal import printable
from langchain_context_budget.cli.calibrate import calibrate
from langchain_context_budget.cli.check import check
from langchain_context_budget.cli.compare import compare
from langchain_context_budget.cli.config import config
from langchain_context_budget.cli.demo import demo
from langchain_context_budget.cli.explain import explain
from langchain_context_budget.cli.freeze import freeze
from langchain_context_budget.cli.measure import measure
from langchain_context_budget.cli.report import report
from langchain_context_budget.cli.verify import verify
from langchain_context_budget.core.errors import ContextBudgetError

# A command keeps nearly all that it reads until it ends. At Python's default of 700 new objects between
# collections, the collector walks that heap again and again, and its time grows faster than the file.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(
    help="Meter, budget and inspect the context of LangGraph agents.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback with locals would print conversation content.
    pretty_exceptions_enable=False,
)
for command in (demo, compare, report, explain, check, freeze, verify, measure, calibrate, config):
    app.command()(command)


def main() -> None:
    # A pipe on Windows is not UTF-8, and names can be in any script.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        app()
    except ContextBudgetError as error:
        typer.echo(f"error: {printable(str(error))}", err=True)
        raise SystemExit(2) from None
    finally:
        gc.set_threshold(*thresholds)
