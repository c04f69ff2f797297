"""Reads recorded conversations: JSON files with `messages` in OpenAI's chat format."""

import json

from langchain_core.messages import convert_to_messages


def files_in(path):
    """The file itself, or a folder's JSON files."""
    files = sorted(path.glob("*.json")) if path.is_dir() else [path]
    if not files:
        raise SystemExit(f"{path} holds no .json file.")
    return files


def read(path):
    """The file's object, and its messages. A reply keeps its recorded `usage`."""
    try:
        recording = json.loads(path.read_bytes())
        return recording, [*map(message_from, recording["messages"])]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"{path} must be JSON with `messages` in OpenAI's format: {error!r}") from error


def message_from(raw):
    fields = {key: raw[key] for key in ("role", "name", "tool_calls", "tool_call_id") if raw.get(key)}
    [message] = convert_to_messages([{**fields, "content": raw.get("content") or ""}])
    if usage := raw.get("usage"):
        sent, written = usage["prompt_tokens"], usage["completion_tokens"]
        message.usage_metadata = {
            "input_tokens": sent,
            "output_tokens": written,
            "total_tokens": sent + written,
        }
    return message
