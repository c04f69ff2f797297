"""The pages of a night's operations feed: routine matter, with given entries among it."""

import json

from benchmarks.suite.task import code, vary

PEOPLE = ["Amara", "Bjorn", "Chen", "Dalia", "Emeka", "Farah", "Goran", "Hana"]
SERVICES = ["checkout", "search", "billing", "gateway", "inventory", "mailer", "accounts", "media"]
SERVICE = "{" + "|".join(SERVICES) + "}"
LOG_LINES = [
    "INFO http {GET|GET|POST} /v2/{orders|items|sessions|quotes} status={200|200|201|304|404} ms=# trace=@",
    "INFO http {GET|PUT} /v2/{carts|profiles|images} status={200|204} ms=# trace=@",
    "INFO cache {refreshed|evicted|warmed} region={prices|stock|sessions} entries=#",
    "INFO pool {primary|replica} connections checked, idle=#",
    "INFO consumer committed topic={orders|emails|audit} offset=#",
    f"WARN upstream {SERVICE} {{slow|reset the connection}}, retry succeeded ms=# trace=@",
]
CHAT_LINES = [
    f"{{Latency|Error rate|Queue depth|Memory|CPU}} on {SERVICE} {{looks flat|is back at its usual level|"
    "had a small bump|is a little above last week}, {nothing to do there|well inside the objective|no alert "
    "fired}.",
    f"{{Does anyone know|Remind me|I keep forgetting}} where the {SERVICE} {{runbook|dashboard|capacity "
    "sheet} lives? {The wiki search is no help|My bookmark is dead|It moved in the reorganisation}.",
    "{Try the team's index page|It is pinned in their channel|I sent you a link}, {they tidied up last "
    "month|though the screenshots are old|second heading from the top}.",
    f"The {SERVICE} {{canary|synthetic check|failover drill|certificate check}} {{passed|came back clean|"
    "finished early}, {same as yesterday|in both regions|on the first attempt}.",
    "{Stepping away for|Back in|Give me} {five|ten|fifteen} minutes, {making tea|the dog wants out|my laptop "
    "insists on restarting}. {Pager is with me|Ring if it gets loud|Phone is on}.",
    f"{{We should|One day we ought to|I would like to}} {{tidy|rename|split up|document}} the {SERVICE} "
    "{alerts|graphs|log fields}, {half of them say the same thing|they confuse every new starter}.",
]
REPORT_LINES = [
    f"Traffic to {SERVICE} {{followed the usual overnight curve|fell a little faster than forecast|rose "
    "briefly as other time zones woke}, and {the autoscaler kept pace|no capacity was added|headroom stayed "
    "comfortable} {throughout|in both regions|for the whole period}.",
    f"The {{disks|replicas|load balancers|message brokers}} behind {SERVICE} were {{inspected|sampled|"
    "compared with last week}, and {showed nothing unusual|are wearing evenly|remain within their limits}.",
    "{Customer support|The status page|The payment provider|The network team} {reported no complaints|had "
    "nothing new to say|confirmed that planned work is still set for next month}, {so no action was taken|"
    "which agrees with our own graphs|as expected at this hour}.",
    f"A {{short|faint|recurring}} {{rise in latency|dip in cache hits|burst of retries}} on {SERVICE} was "
    "traced to {a crawler|log rotation|a partner's bulk import|garbage collection}, and {passed by itself|"
    "did not reach customers|needs no follow-up}.",
    f"The runbook for {SERVICE} was {{read through|followed as an exercise|checked against the dashboards}}, "
    "and {still matches what is deployed|could use newer screenshots|proved easy to follow}.",
]
ROUTINE_JOBS = "{rotate|compact|sample|refresh|verify}-{logs|sessions|metrics|thumbnails|feeds}"


def mixed(rng, routine, entries, minute):
    """Puts the entries among the routine ones, and gives each a time in the nine minutes from `minute`."""
    for entry in entries:
        routine.insert(rng.randrange(len(routine) + 1), entry)
    seconds = sorted(rng.sample(range(minute * 60, (minute + 9) * 60), len(routine)))
    times = [f"{s // 3_600 % 24:02}:{s // 60 % 60:02}:{s % 60:02}" for s in seconds]
    return zip(times, routine, strict=True)


def log(rng, entries, minute):
    lines = [vary(rng, rng.choice(LOG_LINES)) for _ in range(38)]
    lines = [line.replace("#", str(rng.randrange(4, 900))).replace("@", code(rng)) for line in lines]
    body = "\n".join(f"{time} {line}" for time, line in mixed(rng, lines, entries, minute))
    return f"Platform log\n\n{body}"


def runs(rng, entries, minute):
    routine = [(vary(rng, ROUTINE_JOBS), "succeeded") for _ in range(12)]
    records = [
        {
            "run_id": code(rng, "run_"),
            "job": job,
            "finished": time,
            "status": status,
            "seconds": rng.randrange(4, 400),
            "worker": f"batch-{rng.randrange(1, 7)}",
            "queue": "nightly",
            "error": vary(rng, "{lock timeout|out of memory|bad input row}") if status == "failed" else None,
        }
        for time, (job, status) in mixed(rng, routine, entries, minute)
    ]
    return f"Scheduler runs\n\n{json.dumps(records, indent=2)}"


def chat(rng, entries, minute):
    lines = [f"{rng.choice(PEOPLE)}: {vary(rng, rng.choice(CHAT_LINES))}" for _ in range(40)]
    said = [f"{rng.choice(PEOPLE)}: {entry}" for entry in entries]
    return "Chat, #ops\n\n" + "\n".join(
        f"[{time[:5]}] {line}" for time, line in mixed(rng, lines, said, minute)
    )


def report(rng, entries, minute):
    lines = [vary(rng, rng.choice(REPORT_LINES)) for _ in range(58)]
    sentences = [line for _, line in mixed(rng, lines, entries, minute)]
    paragraphs = (" ".join(sentences[n : n + 5]) for n in range(0, len(sentences), 5))
    return f"Shift report by {rng.choice(PEOPLE)}\n\n" + "\n\n".join(paragraphs)
