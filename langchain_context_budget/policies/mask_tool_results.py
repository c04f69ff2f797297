"""Clears old tool results and keeps the calls that asked for them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from langchain_context_budget.core.compaction.policy import Compaction
from langchain_context_budget.core.conversation.exchanges import is_output
from langchain_context_budget.core.conversation.outcomes import outcome
from langchain_context_budget.core.conversation.parts import Part, Passage
from langchain_context_budget.core.conversation.steps import Step
from langchain_context_budget.core.errors import ConfigurationError


@dataclass(frozen=True, kw_only=True)
class MaskToolResults:
    """Masks every old result at once, but for how it ended, and drops the oldest steps if that is not enough.

    Room that is left over goes to the newest of those results. Calls to `exempt` tools are never masked.
    With `arguments`, long arguments are masked too.
    """

    exempt: Collection[str] = ()
    arguments: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.exempt, str):
            raise ConfigurationError(f"exempt takes a list of tool names: exempt=[{self.exempt!r}].")

    def __call__(self, compaction: Compaction) -> Iterator[Step | Passage]:
        steps = compaction.steps
        firsts = [step.messages[0] for step in steps]
        for n, step in reversed([*enumerate(steps)]):
            for part in step.parts:
                if is_output(firsts, n):
                    yield from outcome(step, part)
                else:
                    yield part.passage(0, 0) if self._masks(part) else part.passage()
        yield from reversed(compaction.old)

    def _masks(self, part: Part) -> bool:
        if part.call and part.call["name"] in self.exempt:
            return False
        return part.role == "tool" or (self.arguments and part.kind == "argument")
