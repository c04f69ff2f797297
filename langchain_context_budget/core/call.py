"""One model call, from the request that was asked for to the stamp on its reply. Start reading here.

    render the plan -> measure -> trim documents -> (over a limit? compact) -> look up -> send
                    -> (overflow? learn, trim, compact, send again) -> finish

The caller does the sending, so sync, async and streaming share this one body.
"""

import time
from dataclasses import replace

from langchain_core.messages import BaseMessage

from langchain_context_budget.core.budget.call_limits import CallLimits, Learnt
from langchain_context_budget.core.budget.exact import ExactCounts
from langchain_context_budget.core.budget.exceeded import BudgetExceededError
from langchain_context_budget.core.budget.limits import Limits
from langchain_context_budget.core.budget.meter import Measurement, Meter
from langchain_context_budget.core.budget.system_zone import check_system_zone
from langchain_context_budget.core.compaction.asked import due
from langchain_context_budget.core.compaction.previous import INSTRUCTION_TOKENS
from langchain_context_budget.core.config import Config
from langchain_context_budget.core.conversation.fingerprints import fingerprint
from langchain_context_budget.core.conversation.labels import RECALL_TOOL
from langchain_context_budget.core.conversation.parts import calls_of, parts_of
from langchain_context_budget.core.digests import short_digest
from langchain_context_budget.core.errors import ConfigurationError, env_name
from langchain_context_budget.core.estimator.message_features import combined_digest
from langchain_context_budget.core.fitter import Fitter, MakeWriter
from langchain_context_budget.core.prices import Prices
from langchain_context_budget.core.prompt.prompt import Prompt
from langchain_context_budget.core.recall.results import with_current_recalls
from langchain_context_budget.core.reporter import Reporter
from langchain_context_budget.core.request import Origin, Overflow, Request, Target, Usage, tool_name
from langchain_context_budget.core.state.stamp import Stamp
from langchain_context_budget.core.state.store import ReplyStore, StampStore
from langchain_context_budget.core.view.render import Renderer
from langchain_context_budget.core.view.view import View

_WARNINGS = {"hidden_prompt": "hidden_prompt", "too_high": "implausible_usage", "too_low": "truncated_input"}


class Call:
    """The decisions of one model call. It does no I/O, but a counter or a policy that it runs may block."""

    def __init__(
        self,
        request: Request,
        target: Target,
        config: Config,
        origin: Origin,
        make_writer: MakeWriter,
        store: StampStore | None = None,
    ) -> None:
        self.started_ns = time.time_ns()
        target = replace(target, rules=target.rules.given(request.tools))
        self.prompt = prompt = Prompt(request)
        recall = RECALL_TOOL in map(tool_name, request.tools)
        history = prompt.history
        request = replace(request, system=prompt.messages)
        self.target, self._config = target, config
        try:
            self._limits = limits = CallLimits.of(config.sizes, target)
        except ConfigurationError:
            # An observer must not fail a call over limits that it would never enforce.
            if config.enforce:
                raise
            self._limits = limits = None
        if limits is None and config.enforce:
            raise ConfigurationError(
                f"The context window of {target.name!r} is unknown: neither its server nor its profile gives "
                f"one. Pass window= or set {env_name('window')}."
            )
        basis = config.basis(target.name, limits.window if limits else None, recall)
        self._state = state = (store or ReplyStore(history)).load(short_digest(target.name), basis)
        is_answered = len(history) and history[len(history) - 1].name == RECALL_TOOL
        if config.enforce and (recall or is_answered or state.fetches.recalls):
            history = with_current_recalls(history, config.lookup.embedder, request.by_source)
        self._history = prompt.history = history
        if limits and state.last:
            limits.follow(state.last)

        self.meter = meter = Meter(
            request, target.rules, config.calibration, state.calibration, state.counted
        )
        count = config.custom_counter or target.count
        self._exact = exact = ExactCounts(prompt.request, meter, config.counter, count)
        self._renderer = renderer = Renderer(history, target.rules, recall, request.by_source, meter.cost)
        self.reporter = Reporter(origin, target.name, state.next_step(history), state.totals)
        self._sent: Measurement | None = None
        self.needed: int | None = None
        """The request's size before this call left anything out."""
        self._fetches = state.fetches
        self._fitter: Fitter | None = None
        if config.enforce and self._limits and not target.continues:
            self._fitter = Fitter(
                prompt,
                renderer,
                meter,
                exact,
                self._limits,
                config,
                state,
                self.reporter,
                make_writer,
                state.open_notes(history, request.secrets),
            )

    @property
    def limits(self) -> Limits | None:
        return self._limits.current if self._limits else None

    @property
    def sent(self) -> Measurement:
        assert self._sent
        return self._sent

    @property
    def extends(self) -> bool:
        """Whether the request shows the history as the last call's did."""
        plan, last = self.sent.view.plan, self._state.last
        return (plan.id if plan else None) == (last.plan_id if last else None)

    def output_cap(self, tokens: int) -> int | None:
        """The cap to send with this much input, if not the client's own."""
        return self._limits.output_cap(tokens) if self._limits else None

    def prepare(self) -> Request:
        """The request to send."""
        if not (fitter := self._fitter):
            return self._ready(self._measure(self._renderer.untouched()))
        limits = fitter.limits
        measured = self._measure(
            self._renderer.render(None if limits.outgrew_plan else self._state.plan, limits.configured.budget)
        )
        request = self.prompt.request(measured.view)
        self.needed = measured.total
        if self._is_worth_trying(measured, limits):
            return self._ready(measured)
        check_system_zone(request, measured, self.meter.fixed_cost(), limits.configured)
        # A lost plan undoes a requested compaction, so the /compact mark applies again.
        seen = self._state.last.seen if self._state.last and not self._lost_plan(measured.view) else 0
        if asked := due(self._history, measured.view, seen):
            return self._ready(fitter.compact_as_asked(measured, asked))
        if (
            reason := self._reason_to_compact(measured, limits.current)
            or fitter.working_size(measured).reason
        ):
            measured = fitter.compact(measured, reason)
        return self._ready(fitter.look_up(measured, may_compact=not reason))

    def on_overflow(self, overflow: Overflow) -> Request:
        """A smaller request, after the server refused the last one as too large."""
        if not (fitter := self._fitter):
            raise BudgetExceededError(
                "the server refused the request as too large, and it holds the history, so nothing can be "
                "trimmed. Stop using previous_response_id, or turn on the server's own truncation."
            )
        limits, refused = fitter.limits, self.sent
        measured = limits.lower(overflow, refused, self.meter)
        self.reporter.retry(limits.retries, refused.total, overflow, limits.current.budget)
        if overflow.kind == "images":
            return self._ready(fitter.drop_images(refused, overflow.image_limit))
        trimmed = fitter.trim(measured)
        if trimmed is not measured and not trimmed.exceeded_limit(limits.current):
            return self._ready(trimmed)
        return self._ready(fitter.compact(trimmed, "refused", refused))

    def finish(
        self,
        reply: BaseMessage | None,
        usage: Usage | None,
        *,
        exhausted: bool = False,
        whole: bool = True,
        other: tuple[str, Prices] | None = None,
    ) -> Stamp:
        """Learns from the reply and bills it. A reply that is not `whole` is not expected to have usage.

        `other` is the model that answered, if not the target. Its figures teach nothing about the target.
        """
        measured, meter, limits = self.sent, self.meter, self._limits
        warning = "smallest_request" if limits and limits.is_set_aside else None
        warning, error = "window_exhausted" if exhausted else warning, None
        constant = meter.calibration.constant
        if usage is None:
            warning = "no_usage" if whole else None
        elif usage.prompt_tokens and not other:
            self._expect_more(reply, usage, exhausted)
            error = measured.total / usage.prompt_tokens - 1
            # A request that was counted exactly has taught the calibration already.
            if self._exact.latest is not measured:
                verdict = meter.learn(measured, usage.prompt_tokens, usage.output_tokens)
                warning = _WARNINGS.get(verdict, warning)
        billed = usage or Usage(measured.total, meter.cost([reply] if reply else []))
        (model, prices), tier = other or (None, self._config.prices), self.target.service_tier
        self.reporter.usage(
            billed, prices, reported=bool(usage), model=model, error=error, warning=warning, asked_tier=tier
        )
        keep_plan = not limits or limits.accept(measured, meter, constant - meter.calibration.constant)
        return self._stamp(measured, keep_plan, reply)

    def _measure(self, view: View) -> Measurement:
        measured = self._exact.settle(self.meter.measure(view), self.limits, self._config.enforce)
        measured, last = self._fitter.trim(measured) if self._fitter else measured, self._state.last
        self._fetches = self.reporter.fetches(self._history, measured, self._state)
        self.reporter.repairs(measured, last.seen if last else 0)
        if last and self.limits and not self._lost_plan(view):
            self.reporter.spikes(measured, last, self.limits.budget, self._config.spike_threshold)
        return measured

    def _is_worth_trying(self, measured: Measurement, limits: CallLimits) -> bool:
        """Whether only the wide margin of a first estimate would have the prompt itself cut or refused."""
        if self.meter.calibration.anchored:
            return False
        # What lies between the first and the last message can be compacted, and its margin goes with it.
        prompt = 1 - sum(measured.message_tokens[1:-1]) / max(measured.total, 1)
        if prompt * (measured.total + measured.margin) <= limits.current.budget:
            return False
        # A limit that the user set may be below the server's, which would then not refuse what is over it.
        doubt = 0 if self._config.sizes.window or self._config.sizes.input_limit else measured.margin
        fits = not replace(measured, margin=-doubt).exceeded_limit(limits.current)
        return fits and measured.fixed <= (limits.current.system or measured.fixed)

    def _expect_more(self, reply: BaseMessage | None, usage: Usage, exhausted: bool) -> None:
        """Keeps room for reasoning. A local server reveals it only by an output count above the text's."""
        if not (reply and self._fitter and (limits := self._limits)):
            return
        if self._config.sizes.response_buffer is None or limits.learnt.reply_room:
            said = sum(self.meter.count(part.text) for part in parts_of(reply))
            if exhausted or usage.reasoning_tokens or usage.output_tokens > 2 * said:
                limits.expect_reply(usage.output_tokens, self.sent.fixed)

    def _lost_plan(self, view: View) -> bool:
        """Whether the last call had a plan that does not hold for this history."""
        return view.plan is None and bool(
            self._state.last.plan_id if self._state.last else self._state.former
        )

    def _reason_to_compact(self, measured: Measurement, limits: Limits) -> str | None:
        if (plan := measured.view.plan) and plan.slides:
            return "slide"
        if plan and plan.notes:
            # Leave room to append the next request for notes, so that it can use the prompt cache.
            measured = replace(
                measured,
                margin=measured.margin + min(INSTRUCTION_TOKENS, (limits.budget - measured.fixed) // 30),
            )
        limit = measured.exceeded_limit(limits)
        return "plan_rebuilt" if limit and self._lost_plan(measured.view) else limit

    def _ready(self, measured: Measurement) -> Request:
        self._sent = measured
        self.reporter.trim(*self.prompt.left_out(measured.view, self._state.plan))
        self.reporter.meter(measured, self.limits, self._exact.counter_of(measured), self._exact.error)
        return self.prompt.request(measured.view)

    def _stamp(self, measured: Measurement, keep_plan: bool, reply: BaseMessage | None) -> Stamp:
        limits, learnt = self.limits, self._limits.learnt if self._limits else Learnt()
        recalls = (
            reply and not self._renderer.by_source and any(c["name"] == RECALL_TOOL for c in calls_of(reply))
        )
        shown, counted = combined_digest(measured.view.digests), self.meter.counted
        return self._state.stamp(
            measured.view.plan,
            keep_plan=keep_plan,
            **self.reporter.figures(),
            calibration=self.meter.calibration.encode(),
            counted=counted,
            shown=None if counted and counted.messages == shown else shown,
            handed_on=self._renderer.by_source or None,
            sent=measured.sources(),
            seen=len(self._history),
            fetches=self._fetches if any(self._fetches) else None,
            reached=fingerprint(self._history.since(0)) if recalls else None,
            room=limits.room_for_a_step(measured.fixed) if limits else None,
            **learnt._asdict(),
        )
