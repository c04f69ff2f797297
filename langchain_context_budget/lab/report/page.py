"""The report as one HTML file.

It holds names and numbers. Its only content is a model's notes, and only from a capture with content.
"""

import shlex
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

from langchain_context_budget.adapters.capture.folder import Folder
from langchain_context_budget.adapters.capture.record import Item
from langchain_context_budget.adapters.telemetry.terminal import printable
from langchain_context_budget.core.errors import InputError
from langchain_context_budget.core.events import CompactionEvent
from langchain_context_budget.core.state.stamp import Compacted
from langchain_context_budget.lab.html import chart_text, render_page
from langchain_context_budget.lab.inputs import CATEGORIES, Session
from langchain_context_budget.lab.inputs.documents import only_value
from langchain_context_budget.lab.inputs.session import Listing
from langchain_context_budget.lab.report.build import Report, Summary, by_folder
from langchain_context_budget.lab.report.cache_breaks import breaks_in
from langchain_context_budget.lab.report.figures import before_and_after, scope_of, session_rows, side_by_side
from langchain_context_budget.lab.report.item_totals import item_name
from langchain_context_budget.lab.report.tiles import tiles_of
from langchain_context_budget.lab.wording import REASONS, spaced


def for_browser(report: Report) -> str:
    several = len(report.sessions) > 1
    grouped = by_folder([one for one, _ in report.sessions])
    folders = {id(one): chart_text(name) for name, group in grouped.items() for one in group}
    sessions = [
        _summary(summary) | _session(one) | {"folder": folders[id(one)]} for one, summary in report.sessions
    ]
    return render_page(
        "report.html",
        scope=scope_of(report.overall.baselines),
        against=before_and_after(report.against, report.overall.baselines) if report.against else None,
        folders=side_by_side(report.folders) if len(report.folders) > 1 else None,
        sessions=session_rows([(one.name, summary.baselines) for one, summary in report.sessions]),
        several=several,
        has_content=any(one["written"] for one in sessions),
        data={"overall": _summary(report.overall) if several else None, "sessions": sessions},
    )


def _summary(summary: Summary) -> dict[str, Any]:
    saving = summary.saving
    return {
        "saving": saving
        and {"text": str(saving), "caveats": saving.caveats(), "code": [*saving.to_copy().items()]},
        "tiles": [
            [title, value, printable(detail), [[printable(name), share] for name, share in shares]]
            for title, value, detail, shares in tiles_of(summary.baselines)
        ],
        "findings": [[printable(finding.text), finding.remedy] for finding in summary.findings],
        "notes": list(map(printable, summary.notes)),
        "largest": [_printable(item, "name sent tokens calls first_call") for item in summary.largest_items],
        "tools": [[printable(tool.name), *astuple(tool)[1:]] for tool in summary.tools],
    }


def _printable(record: object, names: str) -> dict[str, Any]:
    values = {name: getattr(record, name) for name in names.split()}
    return {name: printable(value) if isinstance(value, str) else value for name, value in values.items()}


def _session(session: Session) -> dict[str, Any]:
    listings = {listing: number for number, (listing, _) in enumerate(session.runs())}
    causes = {found.call: found.cause for found in breaks_in(session)}
    calls: list[dict[str, Any]] = []
    omissions: list[dict[str, Any]] = []
    for number, call in enumerate(session.calls, 1):
        shown: dict[str, Any] = {
            "sizes": [call.categories[name] for name in CATEGORIES],
            "total": call.tokens,
            "cached": call.usage.cache_read_tokens,
            "compactions": list(map(_compaction, call.compactions)),
        } | _printable(call, "step budget compacted reported")
        if call.doubt:
            shown["doubt"] = call.doubt
        if call.stored is not None:
            shown["stored"] = call.stored
        if omitted := call.omitted:
            # The calls between two compactions omit the same messages, so they share one entry.
            own = omitted.model_dump(exclude={"unsent"})
            omissions += [own] * (omissions[-1:] != [own])
            shown["omitted"] = len(omissions) - 1
            shown["unsent"] = [_item(item, False) | {"tokens": item.tokens} for item in omitted.unsent]
        if cause := causes.get(number):
            shown |= {"cause": printable(cause), "hover": chart_text(cause)}
        if contents := call.contents:
            shown |= {
                "listing": listings[contents.listing],
                "length": contents.length,
                "scales": contents.scales,
                "reused": contents.reused,
                "prefix": round(contents.prefix),
            }
        calls.append(shown)
    items = [_item(item, session.kind == "capture") for item in session.items]
    return _printable(session, "name kind") | {
        "label": chart_text(session.name),
        "calls": calls,
        "items": items,
        "listings": [*map(_listing, listings)],
        "omissions": omissions,
        "written": _notes(session, {note["digest"] for one in omissions for note in one["notes"]}),
        "quoted_name": shlex.quote(printable(session.name)),
    }


def _listing(listing: Listing) -> dict[str, Any]:
    shown = {"rows": listing.rows.tolist(), "sizes": listing.sizes.round(2).tolist()}
    return shown | ({"groups": listing.groups.tolist()} if listing.groups.any() else {})


def _notes(session: Session, digests: set[str | None]) -> dict[str, list[str]]:
    """The lines of each stored note, by its digest. A capture's content may have been deleted since."""
    found = {}
    for digest in sorted(filter(None, digests)):
        with suppress(InputError, TypeError, KeyError):
            text = only_value(Folder(Path(session.folder)).content_file(digest))["content"]
            found[digest] = [printable(line.expandtabs()) for line in str(text).splitlines()]
    return found


def _compaction(one: CompactionEvent | Compacted) -> dict[str, Any]:
    shown = _printable(one, "policy tokens_before tokens_after messages_before messages_after")
    if isinstance(one, CompactionEvent):
        shown |= _printable(one, "fallback shortened evicted")
    return shown | {"reason": printable(REASONS.get(one.reason, one.reason))}


def _item(item: Item, captured: bool) -> dict[str, Any]:
    return _printable(item, "position shortened authority repeated") | {
        "name": printable(item_name(item)),
        "category": CATEGORIES.index(item.category),
        "source": printable(spaced(item.source)),
        "added": item.source == "library",
        "type": spaced(item.type),
        "holder": item.repeat_of,
        "digest": item.digest if captured else None,
    }
