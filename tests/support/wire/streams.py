"""Each provider's reply as a stream, made from the body that `replies` gives."""

import json
import struct
import zlib

from tests.support.wire.loopback import Answer, event_stream

# What Anthropic's last event repeats of the usage. The rest comes only in the first.
_CUMULATIVE = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "iterations",
)


def chat(body):
    head = {key: value for key, value in body.items() if key not in ("choices", "usage")}
    [choice] = body["choices"]
    return event_stream(
        head | {"choices": [{"index": 0, "delta": choice["message"]}]},
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        head | {"choices": [], "usage": body["usage"]},
    )


def responses_opening(body):
    return {
        "type": "response.created",
        "response": body | {"status": "in_progress", "output": [], "usage": None},
    }


def responses(body):
    where = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    return event_stream(
        responses_opening(body),
        {"type": "response.output_text.delta", "delta": "Done.", **where},
        {"type": "response.completed", "response": body},
    )


def anthropic_opening(body):
    usage = body["usage"] | {"output_tokens": 1, "iterations": None}
    return {"type": "message_start", "message": body | {"content": [], "stop_reason": None, "usage": usage}}


def anthropic(body):
    usage = {key: value for key, value in body["usage"].items() if key in _CUMULATIVE}
    return event_stream(
        anthropic_opening(body),
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Done."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": usage},
        {"type": "message_stop"},
    )


def gemini(body):
    return event_stream(body)


def bedrock(body):
    return bedrock_events(
        messageStart={"role": "assistant"},
        contentBlockDelta={"contentBlockIndex": 0, "delta": {"text": "Done."}},
        messageStop={"stopReason": body["stopReason"]},
        metadata={key: value for key, value in body.items() if key not in ("output", "stopReason")},
    )


def bedrock_events(**events):
    """In AWS's binary framing."""

    def checked(data):
        return data + struct.pack(">I", zlib.crc32(data))

    def frame(name, payload):
        kind = "exception" if name.endswith("Exception") else "event"
        fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
        headers = b"".join(
            bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for key, value in fields.items()
        )
        data = json.dumps(payload).encode()
        return checked(
            checked(struct.pack(">II", 16 + len(headers) + len(data), len(headers))) + headers + data
        )

    frames = [frame(*event) for event in events.items()]
    return Answer(headers={"Content-Type": "application/vnd.amazon.eventstream"}, chunks=frames)


def whole_or_streamed(request, body, stream):
    is_streamed = request.body.get("stream") or "stream" in request.path.rpartition("/")[2].lower()
    return stream(body) if is_streamed else body
