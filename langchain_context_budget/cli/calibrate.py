"""`context-budget calibrate`"""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from langchain_context_budget.adapters.telemetry.terminal import printable
from langchain_context_budget.cli.environment import load_settings
from langchain_context_budget.core.errors import ConfigurationError

if TYPE_CHECKING:
    from langchain_context_budget.lab.calibrate import SampleFit

# The timeout is long, since no agent is waiting and a server may have to read each sample in full.
PATIENCE_SECONDS = 120.0


def calibrate(
    base_url: Annotated[
        str, typer.Option(help="An OpenAI-compatible server, such as http://localhost:8080/v1.")
    ],
    model: Annotated[str, typer.Option(help="The model's name, as your agent gives it.")],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Files or folders to send passages of. Default: built-in prose, code and JSON."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            help="The file to save in, beside any other models that it holds. "
            "Default: CONTEXT_BUDGET_CALIBRATION_FILE, else context-budget-calibration.json."
        ),
    ] = None,
    api_key_env: Annotated[str, typer.Option(help="The variable that holds the key.")] = "OPENAI_API_KEY",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure a model's characters per token at its server, and save a calibration.

    The middleware and `measure` start from the saved calibration.

    The built-in samples take 21 counts. A server with no counting endpoint may bill them as completions.
    """
    from langchain_context_budget.adapters import calibration_file
    from langchain_context_budget.adapters.counting import client_counter
    from langchain_context_budget.lab.calibrate import calibrate_on
    from langchain_context_budget.lab.calibration_passages import built_in_samples, own_samples
    from langchain_context_budget.lab.chat_model import ServerModel

    settings = load_settings(calibration_file=output)
    file = settings.calibration_file or calibration_file.DEFAULT_PATH
    # Counts can cost money, so whatever can be refused is refused first.
    client = ServerModel.at(base_url, model, os.environ.get(api_key_env), max_tokens=1).root_client
    if not model.strip() or not model.isprintable():
        raise ConfigurationError(
            f"--model {model!r} is not a model's name. Give the one that your agent uses."
        )
    if not (os.access(file.parent, os.W_OK) and file.parent.is_dir()):
        raise ConfigurationError(f"{file.parent} is not a writable folder. Give another --output.")
    if os.access(file, os.F_OK):
        calibration_file.read_calibrations(file)
    samples = own_samples(paths) if paths else built_in_samples()

    timeout = settings.counter_timeout if "counter_timeout" in settings.model_fields_set else PATIENCE_SECONDS
    with client:
        calibration, fits = calibrate_on(samples, client_counter(client, model, timeout))
    calibration_file.save_calibration(file, model, calibration)

    if as_json:
        facts = {"model": model, "calibration_file": str(file), "samples": list(map(asdict, fits))}
        typer.echo(json.dumps(facts, indent=2))
        return
    _show(fits)
    typer.echo(printable(f"Saved the calibration of {model} in {file}."))
    typer.echo(printable(f"For the middleware to start from it, set CONTEXT_BUDGET_CALIBRATION_FILE={file}"))


def _show(fits: "list[SampleFit]") -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    figures = ("\nchars", "\ntokens", "chars\n/token", "template\nconstant")
    errors = ("error of\nchars/4", "our error\nbefore", "our error\nafter")
    columns = (Column(name, justify="right", no_wrap=True) for name in (*figures, *errors))
    table = Table(Column("sample", overflow="fold"), *columns, box=None, pad_edge=False)
    for found in fits:
        table.add_row(
            Text(printable(found.name)),
            f"{found.characters:,}",
            f"{found.tokens:,}",
            f"{found.characters_per_token:.2f}",
            f"{found.constant:,}",
            *(f"{e:+.1%}" for e in (found.four_characters_error, found.prior_error, found.calibrated_error)),
        )
    Console().print(table)
