"""One agent's run, as each tracer and coding agent would save it."""

import json

from langchain_context_budget.lab.report import build_report

TOOL = {"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}
CACHED = 300


def page(n):
    return "\n".join(f"Shelf {n}, crate {k}: {7 * k + n} pêches" for k in range(20))


def counts(calls):
    return [500 + 260 * n for n in range(calls)]


def model_calls(calls, thread="t"):
    """Each one's request, reply and count, in OpenAI's format."""
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"Count {thread}."}]
    for n, count in enumerate(counts(calls)):
        function = {"name": "read", "arguments": json.dumps({"page": n})}
        reply = {"role": "assistant", "content": "", "tool_calls": [{"id": f"c{n}", "function": function}]}
        yield messages, reply, count
        messages = [*messages, reply, {"role": "tool", "tool_call_id": f"c{n}", "content": page(n)}]


def langsmith(calls, thread="t"):
    post, patch = [], []
    for n, (request, reply, count) in enumerate(model_calls(calls, thread)):
        ids = {"trace_id": f"{thread}-{n}", "dotted_order": f"20300101T0000{n:08}Z{thread}-{n}"}
        opening = {"id": f"{thread}-{n}", "run_type": "llm", "start_time": 1_893_456_000_000 + n}
        inputs, extra = {"messages": request, "tools": [TOOL]}, {"metadata": {"thread_id": thread}}
        post.append({**ids, **opening, "inputs": inputs, "extra": extra})
        usage = {"input_tokens": count, "output_tokens": 9, "input_token_details": {"cache_read": CACHED}}
        patch.append({**ids, "outputs": {"choices": [{"message": reply}], "usage_metadata": usage}})
    return {"post": post, "patch": patch}


def langfuse(calls, thread="t"):
    observations = [
        {
            "id": f"o{n}",
            "traceId": f"trace-{thread}",
            "type": "GENERATION",
            "startTime": f"2030-01-01T00:00:00.{n:06}Z",
            "input": json.dumps([*request, {"role": "tool", "content": TOOL}]),
            "output": json.dumps(reply),
            "usageDetails": {
                "input": count - CACHED,
                "input_cache_read": CACHED,
                "output": 9,
                "total": count + 9,
            },
        }
        for n, (request, reply, count) in enumerate(model_calls(calls, thread))
    ]
    return {"trace": {"id": f"trace-{thread}", "sessionId": thread}, "observations": observations[::-1]}


def _parts(message):
    if message["role"] == "tool":
        parts = [
            {"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}
        ]
    else:
        parts = [{"type": "text", "content": message["content"]}] * bool(message["content"])
        parts += [
            {"type": "tool_call", "id": c["id"], **c["function"]} for c in message.get("tool_calls", ())
        ]
    return {"role": message["role"], "parts": parts}


def span(key, second, attributes, **fields):
    return {
        "traceId": "ab" * 16,
        "spanId": key,
        "startTimeUnixNano": str(second * 10**9),
        "endTimeUnixNano": str(second * 10**9 + 10**8),
        "attributes": [
            {"key": name, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
            for name, value in attributes.items()
        ],
        **fields,
    }


def chat(count):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.usage.input_tokens": count,
        "gen_ai.usage.cache_read.input_tokens": CACHED,
        "gen_ai.usage.output_tokens": 9,
    }


def exported(**tracers):
    scopes = [{"scope": {"name": name}, "spans": spans} for name, spans in tracers.items()]
    return {"resourceSpans": [{"scopeSpans": scopes}]}


def genai_spans(calls, thread="t"):
    return [
        span(
            f"{thread}-{n}",
            n,
            chat(count)
            | {
                "gen_ai.conversation.id": thread,
                "gen_ai.system_instructions": json.dumps(_parts(request[0])["parts"]),
                "gen_ai.input.messages": json.dumps([*map(_parts, request[1:])]),
                "gen_ai.output.messages": json.dumps([_parts(reply)]),
                "gen_ai.tool.definitions": json.dumps([TOOL]),
            },
        )
        for n, (request, reply, count) in enumerate(model_calls(calls, thread))
    ]


def otlp(calls, thread="t"):
    return exported(framework=genai_spans(calls, thread))


class ClaudeLog(list):
    """Each method appends records after the last, or after `parent`, and returns the last one's uuid."""

    def add(self, kind, parent="last", **fields):
        parent = (self[-1]["uuid"] if self else None) if parent == "last" else parent
        self.append({"type": kind, "uuid": f"u{len(self)}", "parentUuid": parent, **fields})
        return self[-1]["uuid"]

    def user(self, content, parent="last", **fields):
        return self.add("user", parent, message={"role": "user", "content": content}, **fields)

    def reply(self, count, block=None, parent="last"):
        usage = {"input_tokens": count - CACHED, "cache_read_input_tokens": CACHED}
        message = {"id": f"m{len(self)}", "role": "assistant", "model": "claude"}
        blocks = [{"type": "thinking", "thinking": "Hm."}, block or {"type": "text", "text": "Done."}]
        for output, one in zip((1, 9), blocks, strict=True):
            line = message | {"content": [one], "usage": usage | {"output_tokens": output}}
            parent = self.add("assistant", parent, message=line)
        return parent

    def read(self, n, count, parent="last"):
        key = f"c{len(self)}"
        self.reply(count, {"type": "tool_use", "id": key, "name": "read", "input": {"page": n}}, parent)
        return self.user([{"type": "tool_result", "tool_use_id": key, "content": page(n)}])

    def compact(self, **metadata):
        self.add("system", None, subtype="compact_boundary", compactMetadata=metadata)
        return self.user("Some shelves are counted.", isCompactSummary=True)


def claude_code(calls):
    (log := ClaudeLog()).user("Count.")
    for n, count in enumerate(counts(calls)):
        log.read(n, count)
    return log


def sizes(source):
    """The input of each call, a list to a session."""
    return [[call.tokens for call in session.calls] for session, _ in build_report([source]).sessions]


def left_out(source):
    return [note for note in build_report([source]).overall.notes if note.startswith("Left out")]
