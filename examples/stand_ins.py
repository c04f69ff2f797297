"""A tool and a scripted model for the examples, so that they run with no key and no network.

Give an example a model's name, such as `openai:gpt-5-mini`, to run it on that model instead.
"""

import re
import sys
import uuid

from langchain.chat_models import init_chat_model
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

PAGES = 12
TASK = f"Read pages 1 to {PAGES} of the ledger, one at a time. Which invoice is overdue?"
ANSWER = "Invoice 107 is overdue."


def read_ledger(page: int) -> str:
    """Read one page of the ledger."""
    return "\n".join(
        f"invoice {n}: customer {n * 7 % 89}, {n * 37 % 900 + 50} EUR, {'overdue' if n == 107 else 'paid'}"
        for n in range(page * 100, page * 100 + 25)
    )


def call(name, **args):
    return AIMessage("", tool_calls=[{"id": uuid.uuid4().hex, "name": name, "args": args}])


def reading():
    return [call("read_ledger", page=page) for page in range(1, PAGES + 1)]


class Scripted(GenericFakeChatModel):
    """Gives its replies in order, takes notes when asked to, and reports usage as a server would."""

    def bind_tools(self, tools, **_):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=None, **_):
        if messages[-1].text.startswith("[Automatic request"):
            overdue = re.findall(r".*, overdue", "\n".join(message.text for message in messages))
            reply = AIMessage("\n".join(dict.fromkeys(overdue)) or "All of these invoices are paid.")
        else:
            reply = super()._generate(messages).generations[0].message
        read, written = count_tokens_approximately(messages, tools=tools), count_tokens_approximately([reply])
        reply.usage_metadata = {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
        }
        return ChatResult(generations=[ChatGeneration(message=reply)])


def chat_model(*replies):
    return init_chat_model(sys.argv[1]) if len(sys.argv) > 1 else Scripted(messages=iter(replies))
