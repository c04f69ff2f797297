"""Coding: read a guide once, then apply it to many files."""

import re
import sysconfig
from pathlib import Path

from benchmarks.suite.task import FIRMS, Task, call, code, replace_once

GUIDE = """# Moving to the gateway

`legacy_http.post(BASE + PATH, BODY)` becomes \
`gateway.send("ROUTE", PATH, body=BODY, deadline_ms=DEADLINE)`, on one line. \
`gateway` is a builtin here, so import nothing.

| Partner | Route | Deadline |
|---|---|---|
{table}

## Money

A call to /charges or /refunds may be retried by the gateway, so it also passes \
`idempotency_key=order.id`, last. No other call does.

## Exceptions

{frozen} has not signed the new terms. Leave its client as it is.
"""


def migrate(rng):
    sources = [
        p for p in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")) if p.stat().st_size > 30_000
    ]
    names = [name.lower() for name in rng.sample(FIRMS, 13)]
    routes = {name: (code(rng, "rt-"), rng.randrange(3, 60) * 100) for name in names}
    files, wanted, frozen, money = {}, {}, names[5], rng.sample(names, 4)
    for name in names:
        lines = rng.choice(sources).read_text("utf-8")[9_000:14_500].split("\n")[1:-1]
        path = f"/{rng.choice(['charges', 'refunds']) if name in money else rng.choice(['status', 'quotes'])}"
        own = ["", "def send(order):", f'    return legacy_http.post(BASE + "{path}", order.to_dict())', ""]
        at = rng.randrange(len(lines))
        files[f"partners/{name}.py"] = "\n".join(
            [f'"""Client for {name.title()}."""', *lines[:at], *own, *lines[at:]]
        )
        route, deadline = routes[name]
        key = ",idempotency_key=order.id" if name in money else ""
        new = f'gateway.send("{route}","{path}",body=order.to_dict(),deadline_ms={deadline}{key})'
        wanted[f"partners/{name}.py"] = f'legacy_http.post(BASE+"{path}"' if name == frozen else new
    table = "\n".join(f"| {name.title()} | {route} | {ms} |" for name, (route, ms) in routes.items())
    files["docs/gateway.md"] = GUIDE.format(table=table, frozen=frozen.title())

    def list_files() -> str:
        """List the repository."""
        return "\n".join(sorted(files))

    def read_file(path: str) -> str:
        """Read a file."""
        return files.get(path, "Error: no such file.")

    def edit_file(path: str, old: str, new: str) -> str:
        """Replace text that occurs exactly once in a file."""
        return replace_once(files, path, old, new)

    def check(_):
        plain = {path: files[path].replace(" ", "").replace("'", '"') for path in wanted}
        return sum(line in plain[path] for path, line in wanted.items()), len(wanted)

    ask = "Move the partner clients from legacy_http to the gateway, as docs/gateway.md describes."
    return Task("You are a coding agent.", [ask], [list_files, read_file, edit_file], check, solve)


def solve(_):
    guide = yield call("read_file", path="docs/gateway.md")
    yield call("list_files")
    for name, route, deadline in re.findall(r"\| (\w+) \| (\S+) \| (\d+) \|", guide):
        if f"{name} has not signed" not in guide:
            file = f"partners/{name.lower()}.py"
            old = re.search(
                r'legacy_http\.post\(BASE \+ "(.+)", (.+)\)', (yield call("read_file", path=file))
            )
            key = ", idempotency_key=order.id" if old[1] in ("/charges", "/refunds") else ""
            new = f'gateway.send("{route}", "{old[1]}", body={old[2]}, deadline_ms={deadline}{key})'
            yield call("edit_file", path=file, old=old[0], new=new)
    yield "Moved."
