"""Kimi K2: a call's id is part of the prompt, and the model copies its form.

vLLM and SGLang cannot parse a call whose id has any other form than this.
"""

from langchain_context_budget.adapters.providers.provider import Provider

PROVIDER = Provider(r"kimi", call_id="functions.{tool}:{number}")
