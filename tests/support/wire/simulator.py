"""What the simulated providers share: a script of tool calls, and the rules that all of them have."""

import json
from dataclasses import dataclass, field

from langchain_context_budget.core.compaction.journal.notes import AUTOMATIC
from tests.support.conversations import text


@dataclass
class Turn:
    """One message on the wire, whatever the format."""

    role: str
    """`system`, `user`, `assistant` or `tool`."""
    has_content: bool = True
    calls: list = field(default_factory=list)
    answers: object = None


class Simulator:
    """Makes `calls_a_turn` rounds of calls, answers, and starts again. Rules broken go to `faults`."""

    calls_a_turn = 4

    def __init__(self):
        self.faults, self.bodies, self.sizes = [], [], []

    def __call__(self, request):
        body = request.body
        turns = list(self.turns(body))
        self._check_order(turns)
        self.check(body, turns)
        tokens = len(json.dumps(body)) // 4
        self.sizes.append(tokens)
        if AUTOMATIC in json.dumps(body) or not {"tools", "toolConfig"} & body.keys():
            # A request for a summary must obey the rules too, but it is no step of the script.
            return self.reply(body, tokens, f"notes{len(self.bodies)}", text(30), [])
        self.bodies.append(body)
        step = len(self.bodies)
        # Some batches are parallel, and one result is larger than the window.
        pages = [] if step % (self.calls_a_turn + 1) == 0 else [step, 100 + step][: 1 + step % 2]
        calls = [(f"call{page:05d}", {"page": page, "words": 3000 if page == 8 else 150}) for page in pages]
        return self.reply(body, tokens, f"step{step}", text(60, step), calls)

    def require(self, holds, rule):
        if not holds:
            self.faults.append(f"request {len(self.bodies) + 1}: {rule}")

    def _check_order(self, turns):
        roles = [turn.role for turn in turns]
        conversation = roles[1:] if roles[0] == "system" else roles
        self.require("system" not in conversation, "one system message, first")
        self.require(conversation[0] == "user", "a user message opens")
        self.require(conversation[-1] in ("user", "tool"), "a user message or a result closes")
        waiting = []
        for turn in turns:
            self.require(turn.has_content or turn.calls, "no empty message")
            if turn.role == "tool":
                self.require(waiting[:1] == [turn.answers], "a result directly follows its call")
                waiting = waiting[1:]
            else:
                self.require(not waiting, "each call has a result")
                waiting = turn.calls
        self.require(not waiting, "each call has a result")

    def check(self, body, turns):
        """The provider's own rules."""
