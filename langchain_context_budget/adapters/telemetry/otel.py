"""One OpenTelemetry span for each model call, and its metrics. They hold numbers and names, never content."""

from contextlib import AbstractContextManager
from importlib.metadata import version

from langchain_core.messages import BaseMessage

from langchain_context_budget.adapters.formats.usage import served_model
from langchain_context_budget.adapters.telemetry.tracing import Scalar, attributes_of
from langchain_context_budget.core.errors import ConfigurationError
from langchain_context_budget.core.events import Event, MeterEvent, UsageEvent
from langchain_context_budget.core.request import Origin, Target

try:
    from opentelemetry import trace

    from langchain_context_budget.adapters.telemetry import metrics
except ImportError:
    raise ConfigurationError(
        "CONTEXT_BUDGET_OTEL is on, but OpenTelemetry is not installed. "
        "Install langchain-context-budget[otel] or turn the setting off."
    ) from None

# The providers whose name in the GenAI conventions differs from that of their LangChain package.
_PROVIDERS = {
    "aws": "aws.bedrock",
    "google_genai": "gcp.gen_ai",
    "google_vertexai": "gcp.vertex_ai",
    "mistralai": "mistral_ai",
    "xai": "x_ai",
}
_USAGE = {
    "gen_ai.usage.input_tokens": "input_tokens",
    "gen_ai.usage.output_tokens": "output_tokens",
    "gen_ai.usage.cache_read.input_tokens": "cache_read_tokens",
    "gen_ai.usage.cache_write.input_tokens": "cache_write_tokens",
}

# A proxy, so the application may set its provider later.
_tracer = trace.get_tracer("langchain_context_budget", version("langchain-context-budget"))


class CallSpan:
    """The span of one model call, retries included."""

    def __init__(self, target: Target, origin: Origin) -> None:
        provider = "azure.ai.openai" if target.on_azure else _PROVIDERS.get(target.provider, target.provider)
        self._providers = {target.name: provider}
        attributes = {
            **origin.labels,
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": target.name,
            "gen_ai.request.max_tokens": target.output_cap,
            "gen_ai.conversation.id": origin.session_id,
            "context_budget.trace_id": origin.trace_id,
            "context_budget.node": origin.node,
        }
        known = {name: value for name, value in attributes.items() if value}
        self._span = _tracer.start_span(f"chat {target.name}", kind=trace.SpanKind.CLIENT, attributes=known)

    def current(self) -> AbstractContextManager[object]:
        """Makes the client's own spans children of this one."""
        # An error's text may quote the request, and an overflow that we recover from is no failure.
        return trace.use_span(self._span, record_exception=False, set_status_on_exception=False)

    def note(self, event: Event) -> None:
        # Notes may be written by another model, whose provider is not known here.
        metrics.record(event, self._providers.get(event.model) or "unknown")
        found = attributes_of(event, ".")
        if isinstance(event, MeterEvent):
            self._span.set_attributes(_named(found | {"step": event.step}, "context_budget."))
        elif isinstance(event, UsageEvent) and event.purpose == "reply":
            # The conventions' names are for what a server reported, so estimates keep ours.
            names = _USAGE if event.reported else {}
            self._span.set_attributes({name: found[key] for name, key in names.items()})
            rest = {key: value for key, value in found.items() if key not in names.values()}
            self._span.set_attributes(_named(rest, "context_budget.usage."))
        else:
            self._span.add_event(f"context_budget.{event.operation}", found)

    def end(self, reply: BaseMessage | None, error: BaseException | None) -> None:
        if isinstance(model := served_model(reply), str):
            self._span.set_attribute("gen_ai.response.model", model)
        served = reply.response_metadata if reply else {}
        if isinstance(reason := served.get("finish_reason") or served.get("stop_reason"), str):
            self._span.set_attribute("gen_ai.response.finish_reasons", [reason])
        # A stream that its reader left, or a cancelled task, has not failed.
        if isinstance(error, Exception):
            self._span.set_attribute("error.type", type(error).__name__)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()


def _named(found: dict[str, Scalar], prefix: str) -> dict[str, Scalar]:
    return {prefix + name: value for name, value in found.items()}
