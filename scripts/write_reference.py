"""Rewrites the generated parts of the docs: uv run python -m scripts.write_reference"""

import inspect
import re
from collections import Counter
from pathlib import Path

import typer.main

from langchain_context_budget import Settings
from langchain_context_budget.cli.app import app

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = re.compile(r"(?<=<!-- generated -->\n).*?(?=<!-- end -->)", re.DOTALL)


def table(*rows):
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows]
    return "".join(f"| {line} |\n" for line in [lines[0], " | ".join(["---"] * len(rows[0])), *lines[1:]])


def shown(default):
    return "" if default is None or default in ([], (), {}) else f"`{default}`"


def settings():
    fields = Settings.model_fields.items()
    rows = (
        (f"`{name}`", shown(f.get_default(call_default_factory=True)), f.description) for name, f in fields
    )
    return table(("Setting", "Default", "Meaning"), *rows)


def argument(p):
    name = ", ".join(p.opts) if p.param_type_name == "option" else (p.metavar or p.name).upper()
    default = f" Default: {shown(p.default)}." if p.default else ""
    return f"`{name}`{' (required)' if p.required else ''}", f"{p.help or ''}{default}"


def listed(arguments):
    return "".join(f"- {name}: {meaning}\n" for name, meaning in arguments)


def commands():
    """An option that reads the same in several commands is described once. `--help` has the longer texts."""
    found = typer.main.get_command(app).commands
    uses = Counter(argument(p) for command in found.values() for p in command.params)
    shared = [one for one, count in uses.items() if count > 1]
    sections = [f"## Shared options\n\n{listed(shared)}"]
    for name, command in found.items():
        arguments = [argument(p) for p in command.params]
        summary = inspect.cleandoc(command.help).split("\n\n")[0]
        common = ", ".join(one[0] for one in arguments if one in shared)
        own = listed(one for one in arguments if one not in shared)
        sections.append(f"## {name}\n\n{summary}\n\n{own}" + (f"- Shared: {common}.\n" if common else ""))
    return "\n".join(sections)


def pages():
    parts = {DOCS / "settings.md": settings(), DOCS / "command-line.md": commands()}
    return {
        path: GENERATED.sub(lambda _, part=part: part, path.read_text(encoding="utf-8"))
        for path, part in parts.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
