"""A long read: page through a night's logs, job runs, chat and reports, and hand over what is still open."""

import re
from collections import defaultdict

from benchmarks.suite.night import PEOPLE, SERVICE, SERVICES, chat, log, report, runs
from benchmarks.suite.task import Task, call, marks, pager, read_pages, vary

PAGES = [log, chat, runs, log, report] * 11
FIRST_MINUTE, MINUTES_A_PAGE = 22 * 60, 9
SETTINGS = ["pool_size", "timeout_ms", "max_retries", "batch_size", "rate_limit"]
JOBS = [
    *("export-payouts", "backup-orders", "settle-cards", "reindex-catalog"),
    *("send-statements", "sync-warehouse", "score-fraud", "archive-invoices"),
]
OPENED = f"""{{I have opened|We have raised}} INC for {{timeouts|stale data|dropped requests|a memory leak}}
in {SERVICE}, and WHO {{owns it|is its owner}}."""
PASSED_ON = "{Ownership of INC has passed to WHO|INC has been handed over, and WHO owns it now}."
RESOLVED = "{INC is resolved, after {a restart|a rollback|a fix upstream}|The fix held, so INC is resolved}."


def oncall(rng):
    entries, wanted, got = defaultdict(list), {}, {}

    def schedule(kinds, story):
        """Puts the entries of one story on pages of those kinds, in order."""
        places = [n for n, kind in enumerate(PAGES) if kind in kinds]
        for place, entry in zip(sorted(rng.sample(places, len(story))), story, strict=True):
            entries[place].append(entry)

    stories = [[OPENED]] * 3 + [[OPENED, PASSED_ON]] * 2 + [[OPENED, RESOLVED]] * 3
    for number, story in zip(rng.sample(range(2_000, 3_000), len(stories)), stories, strict=True):
        ticket, owners = f"INC-{number}", rng.sample(PEOPLE, len(story))
        told = zip(story, owners, strict=True)
        schedule((chat, report), [vary(rng, s).replace("INC", ticket).replace("WHO", who) for s, who in told])
        if RESOLVED not in story:
            wanted["incident", ticket] = owners[-1].lower()

    keys = rng.sample([f"{service}.{setting}" for service in SERVICES for setting in SETTINGS], 8)
    for key, (changes, cleared) in zip(
        keys, [(1, False)] * 3 + [(2, False)] * 2 + [(1, True)] * 3, strict=True
    ):
        values = rng.sample(range(10, 500, 5), changes)
        story = [f"WARN config override set key={key} value={value}" for value in values]
        schedule((log,), story + [f"INFO config override cleared key={key}"] * cleared)
        if not cleared:
            wanted["override", key] = values[-1]

    outcomes = (
        [["failed"]] * 2 + [["failed", "failed"], ["succeeded", "failed"]] + [["failed", "succeeded"]] * 4
    )
    for job, statuses in zip(rng.sample(JOBS, len(JOBS)), outcomes, strict=True):
        schedule((runs,), [(job, status) for status in statuses])
        if statuses[-1] == "failed":
            wanted["job", job] = "failed"

    texts = [kind(rng, entries[n], FIRST_MINUTE + n * MINUTES_A_PAGE) for n, kind in enumerate(PAGES)]
    page = pager(rng, [f"Page {n} of {len(texts)}: {text}" for n, text in enumerate(texts, 1)])

    def read_feed(cursor: str = "") -> str:
        """Read a page of the night's feed, oldest first. No cursor gives the first."""
        text, after = page(cursor)
        return f"{text}\n\n" + (f"Next cursor: {after}" if after else "This is the last page.")

    def submit_handover(incidents: dict[str, str], overrides: dict[str, int], jobs: list[str]) -> str:
        """Submit the handover: owners by incident number (INC-...), values by override key, and job names."""
        got.clear()
        got.update({("incident", ticket): owner.lower() for ticket, owner in incidents.items()})
        got.update({("override", key): value for key, value in overrides.items()})
        got.update({("job", job): "failed" for job in jobs})
        return "Received."

    ask = (
        "Read the whole of last night's feed, and submit the morning handover as things stand at its end: "
        "each incident that is not resolved, with its present owner; each config override that has not been "
        "cleared, with its present value; and each scheduler job whose latest run failed."
    )
    tools = [read_feed, submit_handover]
    return Task("You assist an on-call engineer.", [ask], tools, lambda _: marks(wanted, got), solve)


def solve(_):
    feed, incidents = "\n".join((yield from read_pages("read_feed"))), {}
    for sentence in re.findall(r"[^.:\n]*INC-\d+[^.]*", feed):
        owner = next((name for name in PEOPLE if name in sentence), None)
        incidents[re.search(r"INC-\d+", sentence)[0]] = owner
    overrides = dict(re.findall(r"override \w+ key=(\S+)(?: value=(\d+))?", feed))
    jobs = dict(re.findall(r'"job": "(.+)",\n.*\n *"status": "(\w+)"', feed))
    yield call(
        "submit_handover",
        incidents={ticket: owner for ticket, owner in incidents.items() if owner},
        overrides={key: int(value) for key, value in overrides.items() if value},
        jobs=[job for job, status in jobs.items() if status == "failed"],
    )
    yield "Submitted."
