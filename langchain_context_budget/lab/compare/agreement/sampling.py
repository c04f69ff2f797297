"""Chooses the calls of the behavioural check, and says beforehand what a model will be sent."""

from collections.abc import Iterator
from itertools import product
from random import Random

from langchain_context_budget.adapters.models.targets import target_for
from langchain_context_budget.core.errors import ConfigurationError
from langchain_context_budget.lab.chat_model import ServerModel
from langchain_context_budget.lab.compare.replay import Replay, RowTotals
from langchain_context_budget.lab.compare.run import Moment
from langchain_context_budget.lab.compare.setup import Setup
from langchain_context_budget.lab.wording import counted
from langchain_context_budget.policies import OldestFirst, Summarize

# The sizes are estimates, and maybe for another model's tokenizer.
_SAFE_SHARE = 0.9


def sample_moments(setup: Setup, model: ServerModel, samples: int) -> list[Moment]:
    """Calls that every window trims, and whose whole history the model can still take."""
    limit, window = _model_window(setup, model), setup.windows[-1]
    most = _SAFE_SHARE * (limit - model.max_tokens) if limit else float("inf")
    candidates = [
        (recording, position)
        for recording in setup.recordings
        for position, size in recording.sizes.items()
        if setup.limits(recording, window).budget < size <= most
    ]
    if samples and not candidates:
        within = f" and within the model's own, {limit:,} less --max-tokens" if limit else ""
        raise ConfigurationError(
            f"No call has a history that is over the window of {window:,}{within}, so there is nothing to "
            "check. Give a smaller --window."
        )
    chosen = Random(0).sample(range(len(candidates)), min(samples, len(candidates)))
    # The calls are asked in order, so that each history extends the one that the server has just cached.
    return [candidates[number] for number in sorted(chosen)]


def statement(setup: Setup, model: ServerModel, moments: list[Moment]) -> Iterator[str]:
    rows = len(setup.policies) * len(setup.windows)
    if moments:
        calls = len(moments) * (rows + 2)
        tokens = sum(
            2 * recording.sizes[position]
            + len(setup.policies) * sum(setup.limits(recording, window).budget for window in setup.windows)
            for recording, position in moments
        )
        yield (
            f"The check makes {counted(calls, 'call')} to {model.model_name} ({rows + 2} at each of "
            f"{counted(len(moments), 'sampled call')}): up to about {tokens:,} input tokens and "
            f"{calls * model.max_tokens:,} output tokens."
        )
    if writers := sum(
        isinstance(policy, Summarize) and policy.model is not None for policy in setup.policies.values()
    ):
        # How often summarize compacts depends on notes that are not written yet, so oldest_first estimates
        # it.
        totals = RowTotals()
        for recording, window in product(setup.replayed, setup.windows):
            Replay(setup, recording).run(OldestFirst(), window, totals)
        calls, size = writers * totals.sums["compactions"], _model_window(setup, model) or setup.windows[-1]
        yield (
            f"summarize calls the model at each compaction: roughly {counted(calls, 'call')}, of up to "
            f"{size:,} tokens each."
        )
        if asked := writers * setup.questions * setup.repeats * len(setup.windows):
            yield f"A question can set off a compaction too: up to {counted(asked, 'more call')}."


def _model_window(setup: Setup, model: ServerModel) -> int | None:
    settings = setup.settings
    if model.model_name in settings.models and settings.models[model.model_name].window:
        return settings.models[model.model_name].window
    served = target_for(model, {}, settings).served_window
    return served() if served else None
