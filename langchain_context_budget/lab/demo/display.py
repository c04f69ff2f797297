"""Draws the demo as it runs. File names and a model's words reach the terminal only through `_line`."""

import time
from collections.abc import Iterable

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from rich.console import Console, OverflowMethod
from rich.table import Table
from rich.text import Text

from langchain_context_budget.adapters.telemetry.terminal import LEGEND, budget_bar, printable
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.conversation.parts import argument_text
from langchain_context_budget.core.events import CompactionEvent, Event, MeterEvent, UsageEvent

_COLOURS = {"█+": "blue", "▒+": "yellow", "▓+": "green", "·+": "dim"}
# Columns for the figures after a bar, and for the action after those.
_FIGURES, _ACTION = 27, 32
_SHORTEST_BAR, _LONGEST_BAR = 20, 48
_INDENT = " " * 4
_ASCII = str.maketrans("█▒▓·", "#=+.")


class Display:
    def __init__(self, console: Console, pause_seconds: float) -> None:
        self._console, self._pause = console, pause_seconds if console.is_terminal else 0
        self._beside = console.width >= _SHORTEST_BAR + _FIGURES + _ACTION
        room = console.width - _FIGURES - (_ACTION if self._beside else 0)
        self._bar_width = max(min(room, _LONGEST_BAR), 5)
        self._column = 0
        """How much of the current line a bar takes, while its reply is awaited."""

    def open(self, title: str, about: str) -> None:
        self._print(_line(title, "bold"))
        self._print(_line(about))
        self._print(Text())
        self._print(self._coloured(_INDENT + LEGEND if self._beside else LEGEND))

    def question(self, text: str) -> None:
        self._indented(f"user: {text}", "bold")

    def note(self, text: str) -> None:
        self._indented(text, "dim")

    def model_notes(self, text: str) -> None:
        self._quote(f"the model takes notes on what is about to leave: {text}", "magenta")

    def event(self, event: Event) -> None:
        if isinstance(event, MeterEvent):
            self.end_line()
            bar = self._coloured(budget_bar(event, self._bar_width))
            bar.pad_right(max(len(f"{event.budget:,}") - len(f"{event.total:,}"), 0))
            self._console.print(bar, end="", soft_wrap=True)
            self._column = bar.cell_len
        elif isinstance(event, CompactionEvent):
            self._indented(str(event), "bold magenta")
            time.sleep(3 * self._pause)
        elif not isinstance(event, UsageEvent):
            self.note(str(event))

    def message(self, message: BaseMessage) -> None:
        if isinstance(message, AIMessage):
            calls = [_action(call) for call in message.tool_calls]
            recalls = any(call["name"] == RECALL_TOOL for call in message.tool_calls)
            self._after_bar("; ".join(calls) or "answers", "bold cyan" if recalls else "")
            if not calls:
                self._quote(message.text, "italic")
            time.sleep(self._pause)
        elif isinstance(message, ToolMessage) and message.name == RECALL_TOOL:
            heading = message.text.partition("\n")[0][:80]
            self._indented(f"recalled from the stored history: {heading}", "cyan")

    def close(self, totals: Iterable[tuple[str, str]], hints: Iterable[str]) -> None:
        table = Table.grid(padding=(0, 2))
        for name, value in totals:
            table.add_row(_line(name, "bold"), _line(value))
        self._print(Text())
        self._console.print(table)
        self._print(Text())
        for hint in hints:
            self._print(_line(hint, "dim"))

    def end_line(self) -> None:
        if self._column:
            self._console.print()
            self._column = 0

    def _after_bar(self, text: str, style: str) -> None:
        if not self._beside:
            self.end_line()
        action = _line(("  " if self._column else _INDENT) + text, style)
        cut: OverflowMethod = "crop" if self._console.options.ascii_only else "ellipsis"
        action.truncate(self._console.width - self._column, overflow=cut)
        self._console.print(action, soft_wrap=True)
        self._column = 0

    def _quote(self, text: str, style: str) -> None:
        words, most = " ".join(text.split()), 3 * self._console.width // 2
        self._indented(words if len(words) <= most else f"{words[:most]}...", style)

    def _indented(self, text: str, style: str) -> None:
        for line in _line(text, style).wrap(self._console, self._console.width - len(_INDENT)):
            line.rstrip()
            self._print(Text(_INDENT) + line)

    def _coloured(self, text: str) -> Text:
        coloured = Text(text)
        for marks, colour in _COLOURS.items():
            coloured.highlight_regex(marks, colour)
        if self._console.options.ascii_only:
            coloured.plain = text.translate(_ASCII)
        return coloured

    def _print(self, text: Text) -> None:
        self.end_line()
        self._console.print(text)


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style, overflow="fold")


def _action(call: ToolCall) -> str:
    shown = (
        ("" if key == "path" else f"{key}=") + argument_text(value) for key, value in call["args"].items()
    )
    return " ".join([call["name"], *shown])
