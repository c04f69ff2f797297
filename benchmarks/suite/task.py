"""What a task is, and the parts that tasks share."""

import re
from collections.abc import Callable, Generator
from dataclasses import dataclass

FIRMS = [
    *("Alder", "Birchway", "Corvin", "Dunmore", "Elstree", "Fenwick", "Galloway", "Harrow", "Ibsen"),
    *("Juniper", "Kestrel", "Larkin", "Morland", "Norcott", "Oakhurst", "Pembry", "Quill", "Redfern"),
    *("Selwyn", "Tamsin", "Upton", "Varley", "Westlake", "Yarrow"),
]
TRADES = ["Logistics", "Cleaning", "Software", "Catering", "Security", "Printing", "Telecom", "Storage"]


@dataclass
class Task:
    system: str
    turns: list[str]
    tools: list[Callable]
    check: Callable[[list[str]], tuple[int, int]]
    """Takes the closing reply of each turn, and gives the marks won and the marks in all."""
    solve: Callable[[str], Generator[dict | str, str, None]]
    """A scripted solution, which learns the task's facts from the turns and the tools, as a model must.

    It takes the first turn. It yields a `call` and is sent the result, or a reply and is sent the next turn.
    """


def call(name, /, **args):
    return {"name": name, "args": args}


def marks(wanted, got):
    """A mark for each wanted row, and one lost for each row that should not be there."""
    keys = {*wanted, *got}
    return sum(wanted.get(key) == got.get(key) for key in keys), len(keys)


def code(rng, prefix=""):
    return prefix + "".join(rng.choices("abcdefghjkmnpqrstuvwxyz23456789", k=6))


def vary(rng, template):
    """Picks one wording from each `{this|that}`, innermost first."""
    text, found = template, True
    while found:
        text, found = re.subn(r"\{([^{}]*)\}", lambda options: rng.choice(options[1].split("|")), text)
    return " ".join(text.split())


def pager(rng, pages):
    """Pages that can be reached only in order, as with an API's cursors."""
    cursors = ["", *(code(rng) for _ in pages[1:]), None]
    known = dict(zip(cursors[:-1], zip(pages, cursors[1:], strict=True), strict=True))
    return lambda cursor: known.get(cursor or "", ("No such cursor.", None))


def read_pages(tool):
    """For solutions: follows a tool's `Next cursor` lines, and returns the pages."""
    pages = [(yield call(tool))]
    while after := re.search(r"Next cursor: (\w+)", pages[-1]):
        pages.append((yield call(tool, cursor=after[1])))
    return pages


def replace_once(files, path, old, new):
    if path not in files:
        return "Error: no such file."
    if files[path].count(old) != 1:
        return "Error: the text does not occur exactly once."
    files[path] = files[path].replace(old, new)
    return f"Edited {path}."
