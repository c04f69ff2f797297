"""Turns what happens in one call into events, and keeps the session's totals."""

from collections import Counter
from dataclasses import replace
from typing import Any, Literal

from langchain_context_budget.core.budget.limits import Limits
from langchain_context_budget.core.budget.meter import Measurement
from langchain_context_budget.core.compaction.compactor import CompactionResult
from langchain_context_budget.core.conversation.history import History
from langchain_context_budget.core.conversation.parts import calls_of, role_of
from langchain_context_budget.core.events import (
    CompactionEvent,
    Event,
    LookupEvent,
    MeterEvent,
    OverflowRetryEvent,
    RefusalEvent,
    RepairEvent,
    SpendLimitEvent,
    SpikeEvent,
    TrimEvent,
    UsageEvent,
)
from langchain_context_budget.core.prices import Prices
from langchain_context_budget.core.recall.repeats import new_fetches
from langchain_context_budget.core.request import Origin, Overflow, Usage
from langchain_context_budget.core.search.lookup import Found
from langchain_context_budget.core.spend.caps import Caps, SpendLimitError
from langchain_context_budget.core.spend.ledger import Ledger, Tab
from langchain_context_budget.core.state.lessons import Lesson
from langchain_context_budget.core.state.stamp import Compacted, Fetches, Sent, Stamp, Totals
from langchain_context_budget.core.state.store import ThreadState


class Reporter:
    """Collects the events of one call."""

    def __init__(self, origin: Origin, model: str, step: int, totals: Totals) -> None:
        self.events: list[Event] = []
        self.step, self.totals = step, totals
        self._keys: dict[str, Any] = {**origin._asdict(), "step": step, "model": model}
        self.tab = Tab(Ledger(), Caps(), enforce=False)
        """An entry point replaces it with one on its run's ledger."""
        self.unsettled: tuple[int, Prices] | None = None
        """The input of a request that has gone and is not billed yet."""
        self._metered: tuple[Measurement, MeterEvent] | None = None
        self._lesson: Lesson | None = None

    def meter(self, measured: Measurement, limits: Limits | None, counter: str, error: str | None) -> None:
        event = MeterEvent(
            **self._keys,
            **measured.sources()._asdict(),
            budget=limits.budget if limits else None,
            total=measured.total,
            margin=measured.margin,
            fraction=round(measured.total / limits.budget, 4) if limits else None,
            zones=measured.zones(limits),
            messages=len(measured.view.messages),
            counter=counter,
            counter_error=error,
        )
        self.events.append(event)
        self._metered = measured, event

    def compaction(
        self,
        before: Measurement,
        result: CompactionResult,
        limits: Limits,
        reason: str,
        length: int,
        last: Stamp | None,
    ) -> None:
        old, new = before.view, result.measured.view
        pairs = enumerate(zip(old.digests, new.digests, strict=False))
        common = next((n for n, (a, b) in pairs if a != b), len(new.digests))
        seen = last.seen if last else 0
        sent = next(
            (n for n, at in enumerate(old.positions) if at is not None and at >= seen), len(old.positions)
        )
        shown = {position for position in new.positions if position is not None}
        shortened = new.shortened | new.quoted
        self.events.append(
            CompactionEvent(
                **self._keys,
                policy=result.policy,
                reason=reason,
                tokens_before=before.total,
                tokens_after=result.measured.total,
                messages_before=len(old.messages),
                messages_after=len(new.messages),
                zones_before=before.zones(limits),
                zones_after=result.measured.zones(limits),
                evicted=length - len(shown | shortened),
                shortened=len(shortened),
                summarized=bool(new.plan and new.plan.notes),
                cache_forfeited=sum(before.message_tokens[common:sent]),
                fallback=result.fallback,
                fallback_at=result.fallback_at,
            )
        )

    def lookup(self, found: Found) -> None:
        self.events.append(
            LookupEvent(
                **self._keys,
                passages=len(found.lookup.spans),
                messages=len({span.position for span in found.lookup.spans}),
                tokens=found.tokens,
                ranking="bm25+embeddings" if found.embedded else "bm25",
                embeddings_error=found.embeddings_error,
            )
        )

    def fetches(self, history: History, measured: Measurement, state: ThreadState) -> Fetches:
        counts, events = new_fetches(history, measured, state.seen, state.fetches, self._keys)
        self.events += events
        return counts

    def spikes(self, measured: Measurement, last: Stamp, budget: int, threshold: float) -> None:
        for source, then, now in zip(Sent._fields, last.sent, measured.sources(), strict=True):
            if now - then >= threshold * budget:
                tool = _largest_new_result(measured, last.seen) if source == "tool_outputs" else None
                fraction = round((now - then) / budget, 4)
                self.events.append(
                    SpikeEvent(**self._keys, source=source, tokens=now - then, fraction=fraction, tool=tool)
                )

    def repairs(self, measured: Measurement, seen: int) -> None:
        """Each fault is reported once, by the first call that meets it."""
        new = (counts for at, counts in measured.view.repairs.items() if at >= seen)
        if found := sum(new, Counter[str]()):
            counts: Any = {
                name: found[name] for name in ("orphan_results", "duplicate_results", "missing_results")
            }
            self.events.append(
                RepairEvent(**self._keys, **counts, missing_opening="missing_opening" in found)
            )

    def trim(self, documents: int, frame_cut: bool) -> None:
        if documents or frame_cut:
            self.events.append(TrimEvent(**self._keys, documents=documents, frame_cut=frame_cut))

    def retry(self, attempt: int, estimate: int, overflow: Overflow, budget: int) -> None:
        self.events.append(
            OverflowRetryEvent(
                **self._keys,
                attempt=attempt,
                estimated_tokens=estimate,
                reported_tokens=overflow.prompt_tokens,
                reported_limit=overflow.window or overflow.input_limit,
                budget=budget,
            )
        )

    def usage(
        self,
        usage: Usage,
        prices: Prices,
        *,
        reported: bool,
        purpose: Literal["reply", "summary", "continuation", "count", "failed", "discarded"] = "reply",
        model: str | None = None,
        error: float | None = None,
        warning: str | None = None,
        asked_tier: str | None = None,
    ) -> None:
        if purpose == "reply" and not model and self._metered and usage.prompt_tokens:
            self._lesson = Lesson(self._metered[0].sample, usage.prompt_tokens, usage.output_tokens)
        self.unsettled = None
        usage = replace(usage, service_tier=usage.service_tier or asked_tier)
        if usage.from_cache:
            usage, error = Usage(0, 0, from_cache=True), None
        bill = prices.bill(usage)
        used = Totals(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, bill.total)
        self.totals = self.totals.plus(used)
        self.tab.charge(used)
        totals = {"session": self.totals, "run": self.tab.ledger.run, "thread": self.tab.ledger.bill}
        keys: dict[str, Any] = {**self._keys, "model": model or self._keys["model"]}
        keys |= {f"{of}_{name}": n for of, own in totals.items() for name, n in own._asdict().items()}
        event = UsageEvent(
            **keys,
            purpose=purpose,
            reported=reported,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            estimate_error=None if error is None else round(error, 5),
            input_cost=bill.input,
            output_cost=bill.output,
            cache_cost=bill.cache,
            cost=bill.total,
            warning=warning,
            cache_write_1h_tokens=usage.cache_write_1h_tokens,
            service_tier=usage.service_tier,
            from_cache=usage.from_cache,
            agent=self.tab.agent,
        )
        self.events.append(event)
        self._warn_of_caps()

    def reserve(self, prices: Prices, tokens: int) -> None:
        """Before a request is sent, which has failed unless `usage` follows. Raises `SpendLimitError`."""
        self.settle()
        self.tab.reserve(Totals(tokens, cost=prices.most_for_input(tokens)))
        self.unsettled = tokens, prices
        self._warn_of_caps()

    def release(self) -> None:
        """For a request that the server did not read."""
        self.unsettled = None
        self.tab.release()

    def settle(self, reads: int = 1) -> None:
        """Bills the input of a request that broke, timed out or was cancelled."""
        if reads and (unsettled := self.unsettled):
            self.usage(Usage(reads * unsettled[0], 0), unsettled[1], reported=False, purpose="failed")
        self.unsettled = None

    def refusal(self, error: BaseException, delivered: int, needed: int | None, budget: int | None) -> None:
        """Withdraws the events that describe the request, since it is not sent."""
        happened = UsageEvent | OverflowRetryEvent | SpendLimitEvent
        self.events[delivered:] = [event for event in self.events[delivered:] if isinstance(event, happened)]
        self.events.append(
            SpendLimitEvent(**self._keys, **error.args[0]._asdict(), refused=True)
            if isinstance(error, SpendLimitError)
            else RefusalEvent(**self._keys, error=type(error).__name__, needed=needed, budget=budget)
        )

    def spending(self) -> dict[str, Any]:
        """The stamp's totals."""
        bill = (ledger := self.tab.ledger).issue()
        began = ledger.run_began if ledger.is_saved else None
        return {"totals": self.totals, "bill": bill if bill > self.totals else None, "run_began": began}

    def figures(self) -> dict[str, Any]:
        """What the stamp keeps of the events."""
        assert self._metered
        meter, compactions = self._metered[1], [e for e in self.events if isinstance(e, CompactionEvent)]
        return self.spending() | {
            "step": self.step,
            "recent": meter.zones.recent,
            "budget": meter.budget,
            "response_buffer": meter.zones.response_buffer,
            "compactions": [
                Compacted(e.policy[:200], *(getattr(e, name) for name in Compacted._fields[1:]))
                for e in compactions
            ]
            or None,
            "lesson": self._lesson,
        }

    def _warn_of_caps(self) -> None:
        for reading in self.tab.warnings():
            self.events.append(SpendLimitEvent(**self._keys, **reading._asdict(), refused=False))


def _largest_new_result(measured: Measurement, seen: int) -> str | None:
    view, names = measured.view, {}
    largest: tuple[int, str | None] = 0, None
    for message, position, tokens in zip(view.messages, view.positions, measured.message_tokens, strict=True):
        names.update({call["id"]: call["name"] for call in calls_of(message)})
        if position is not None and position >= seen and role_of(message) == "tool" and tokens > largest[0]:
            largest = tokens, message.name or names.get(getattr(message, "tool_call_id", None))
    return largest[1]
