"""`context-budget compare`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from langchain_context_budget.adapters.telemetry.terminal import printable
from langchain_context_budget.cli import server
from langchain_context_budget.cli.environment import load_settings, look_here_for
from langchain_context_budget.core.errors import ConfigurationError, InputError


def compare(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            help="Conversations, checkpointers or captures with content: paths or a postgresql:// URL. "
            "Default: a sample."
        ),
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(help="A name or module:attribute; repeat for more. Default: the built-in ones."),
    ] = None,
    window: Annotated[
        list[str] | None,
        typer.Option(help="Such as 16k; repeat for more. Default: the setting, the files' own, or two."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write a page with charts.")] = None,
    base_url: server.BaseUrl = None,
    model: server.ModelName = None,
    api_key_env: server.KeyVariable = "OPENAI_API_KEY",
    max_tokens: server.MaxTokens = 1024,
    samples: Annotated[
        int,
        typer.Option(
            min=0,
            help="Calls at which to ask for its next action. With 0 it only writes for --policy summarize.",
            rich_help_panel=server.PANEL,
        ),
    ] = 20,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask before calling it.", rich_help_panel=server.PANEL)
    ] = False,
) -> None:
    """Replay conversations through several policies and windows, and recommend one.

    It reads OpenAI, Anthropic and LangChain messages, as JSON or JSON Lines,
    and calls no model. Of the policies that fit every call it prefers summarize,
    then excerpts, then the cheapest. With --base-url and --model it also asks that
    model for its next action at sampled calls, under each policy and under the
    whole history, once you have confirmed the number of calls and tokens.
    """
    import json

    from rich.console import Console

    from langchain_context_budget.lab.compare.run import run
    from langchain_context_budget.lab.compare.setup import Setup
    from langchain_context_budget.lab.compare.terminal import for_terminal
    from langchain_context_budget.lab.inputs import load_conversations
    from langchain_context_budget.lab.sample_sessions import sample_conversations

    # Check the output path first, since the run may be long and may cost money.
    if html and (html.is_dir() or not html.parent.is_dir()):
        raise InputError(f"{html} cannot be written. Name a file in a folder that exists.")
    look_here_for(*policy or ())
    settings, real = load_settings(), server.model_from(base_url, model, api_key_env, max_tokens)
    conversations = load_conversations(paths) if paths else sample_conversations()
    setup = Setup(conversations, settings, policy or (), window or (), sample=not paths, summariser=real)
    if real is None:
        result, _ = run(setup, progress=True)
    else:
        from langchain_context_budget.lab.compare.agreement.check import with_agreement
        from langchain_context_budget.lab.compare.agreement.sampling import sample_moments, statement

        moments = sample_moments(setup, real, samples)
        _confirm(statement(setup, real, moments), yes)
        result, requests = run(setup, progress=True, keep=moments)
        if moments:
            result = with_agreement(result, moments, requests, real, progress=True)

    if as_json:
        typer.echo(json.dumps(result.to_dict(), indent=2))
    else:
        console = Console()
        console.print(for_terminal(result, console.width), crop=False)
    if html:
        from langchain_context_budget.lab.compare.page import for_browser
        from langchain_context_budget.lab.html import write_page

        write_page(html, for_browser(result))
        typer.echo(f"Wrote {printable(str(html))}", err=True)


def _confirm(statement: Iterable[str], yes: bool) -> None:
    lines = [printable(line) for line in statement]
    for line in lines:
        typer.echo(line, err=True)
    try:
        agreed = yes or not lines or typer.confirm("Send your conversations to that server?", err=True)
    except typer.Abort:
        typer.echo(err=True)
        agreed = False
    if not agreed:
        raise ConfigurationError("Nothing was sent. To go ahead, answer y or pass --yes.")
