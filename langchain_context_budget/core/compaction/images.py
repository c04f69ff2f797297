"""Answers a refusal for too many images: the oldest give way, and all text stays."""

from dataclasses import replace

from langchain_context_budget.core.budget.exceeded import BudgetExceededError
from langchain_context_budget.core.budget.meter import Measurement
from langchain_context_budget.core.compaction.candidates import Candidates
from langchain_context_budget.core.compaction.compactor import CompactionResult
from langchain_context_budget.core.conversation.parts import Passage, with_texts
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.state.plan import Form, Plan, ShownStep


def fewer_images(candidates: Candidates, refused: Measurement, limit: int | None) -> CompactionResult:
    """Keeps half of the limit, so that the next refusal is far off and the limit need not be remembered."""
    plan = refused.view.plan or Plan()
    steps = {step.position: step for step in candidates.steps}
    kept = [*plan.kept, *(ShownStep(position) for position in steps if position >= plan.end)]
    shown = {steps[k.position]: _passages(steps[k.position], k) for k in kept if k.form <= Form.IN_PLACE}
    media = [(step, p) for step in shown for p in shown[step] if p.part.kind == "media" and p.end]
    # Anthropic counts documents too, but they go only if there is no image to go.
    images = [(step, p) for step, p in media if "image" in p.part.text] or media
    if not images:
        raise BudgetExceededError("the server takes fewer images, but none can be left out. Send fewer.")
    newest = candidates.steps[-1]
    # We are under the server's limit by our own count, so halve the images until it accepts.
    most = limit if limit and limit < len(images) else len(images) // 2
    keep = max(most // 2, min(sum(step is newest for step, _ in images), most))
    gone = dict.fromkeys(images[: len(images) - keep])
    changed = {step for step, _ in gone}
    # A result that must be an image leaves with its step.
    leaving = {
        step.position for step in changed - {newest} if any(with_texts(m, {}) is m for m in step.messages)
    }
    left = (p._replace(end=0) if (step, p) in gone else p for step in changed for p in shown[step])
    after = plan.plus([*kept, *candidates.kept(left)])
    after = replace(after, kept=tuple(step for step in after.kept if step.position not in leaving))
    return CompactionResult(candidates.measure(after), "oldest_images")


def _passages(step: Step, shown: ShownStep) -> list[Passage]:
    if shown.form == Form.WHOLE:
        return [part.passage() for part in step.parts]
    parts = {(part.position, part.slot): part for part in step.parts}
    return [parts[span[:2]].passage(span.start, span.end) for span in shown.spans if span[:2] in parts]
