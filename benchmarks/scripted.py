"""What the benchmarks' scripted models share."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables.config import ensure_config
from langchain_core.utils.function_calling import convert_to_openai_tool

SIDE = "nostream"
"""The tag on a call for notes. The benchmarks put it on the model of LangChain's summariser too."""
NOTES = "The work so far is summarised here. " * 40


class ScriptedModel(BaseChatModel):
    """Gives `reply()`, or fixed notes to a call for notes or a summary, and reports usage as servers do."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def reply(self, messages):
        raise NotImplementedError

    def count(self, messages, tools=()):
        return count_tokens_approximately(messages) + len(str(tools)) // 4

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **kwargs):
        tags = {*(self.tags or ()), *ensure_config().get("tags", ()), *getattr(run_manager, "tags", ())}
        reply = AIMessage(NOTES) if SIDE in tags else self.reply(messages)
        read, written = self.count(messages, tools), self.count([reply])
        reply.usage_metadata = {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
        }
        return ChatResult(generations=[ChatGeneration(message=reply)])
