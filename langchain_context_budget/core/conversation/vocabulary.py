"""The only words that the engine knows. Everything else is decided by structure, in any language."""

import re

# Tools whose newest call replaces all earlier ones.
LISTS = frozenset({"write_todos", "todo_write", "TodoWrite", "update_plan"})
# Tools whose result is an instruction, or a person's answer.
INSTRUCTING = re.compile(
    r"(?i)^(?:tool_search|human(?:_assistance)?|ask_?(?:user|human|question)\w*)$"
    r"|(?:^|_)(?:skill|policy|guidelines|instructions|handbook|runbook|playbook)$"
)
INSTRUCTION_FILE = re.compile(
    r"(?i)(?:^|/)(?:(?:agents|claude|gemini|skill|contributing|conventions|[\w-]*instructions)\.md"
    r"|\.\w+rules|\.cursor/rules/.+)$"
)
# How LangChain words a person's refusal of a call.
REJECTION = "User rejected"

READING_VERB = re.compile(
    r"(?:read|list|get|find)(?:files?|dir)?|\w*(?:search|fetch|grep)|glob|ls|view|look(?:up)?|query|show"
    r"|think|describe|retrieve|inspect|calculat(?:e|or)|compute|open|load|recall"
)
WRITING_VERB = re.compile(
    r"add|append|cancel|clear|create|delete|edit|mark|modify|move|patch|remove|replace|save|set|update|write"
)
SHELL_TOOL = re.compile(r"(?i)bash|shell|terminal|^execute$|^run$|command")
WRITING_COMMAND = re.compile(
    r"(?<![2&=-])> ?(?!/dev/)[\w./~]|\bsed -i|\bperl -\w*i|\.write(?:_text)?\("
    r"|(?:^|[;&|] *)(?:sudo )?(?:rm|mv|cp|tee|patch)\b|\bgit (?:apply|checkout|reset|restore|stash)\b"
)

FAILURE = re.compile(
    r"^[ \t]*(?:E +)?(?:[\w.]*(?:Error|Exception|Warning)(?::|$)"
    r"|(?i:error|fatal|failed|failure|warning)\b(?! *[=(.,]))"
    r"|^FAILED|: (?i:error|fatal):|<\w*code>-?[1-9]|(?i:exit(?:ed with)? (?:code|status):? -?[1-9])"
    r"|command not found|No such file|No module named|(?i:permission denied|timed out|access denied)"
    r'|"(?:error|errors)": ?["{\[]+\w|"(?:ok|success)": ?false'
    r'|"status": ?"(?:error|fail)|isError"?(?:=|: ?)[Tt]rue',
    re.MULTILINE,
)
# ALARMS mark a log's error lines. FAILURE is slow, so it runs only on text that has one of FAILURE_HINTS.
ALARMS = ("error", "fatal", "exception", "fail", "panic")
FAILURE_HINTS = (
    *ALARMS,
    "warning",
    "exit",
    "no such",
    "no module",
    "not found",
    "denied",
    "timed out",
    "false",
)
EXIT_CODE = re.compile(r"(?i)<\w*code>|exit")
VERDICT = re.compile(
    r"^[ =*✓✅-]*(?:OK\b|Ran \d|Done\b|Success|All .*pass|\d+ (?:tests? )?(?:passed|failed))", re.MULTILINE
)
# Harnesses wrap output in tags and an exit code of zero, which say nothing.
ENVELOPE = r"(?:<\w*code>0</\w+>|(?i:exit code):? 0|</?\w+>|[ \t]*)"
OUTPUT_LABEL = re.compile(r"\s*(?:<\w+>|\[?(?i:observation|output|result|exit ?code|execution result)\b)")
# A line of a log opens with a time, a counter or a level.
LOG_LINE = re.compile(r"\W{0,2}(?:\d+[-:/T\]%]|\w{3} +\d+ \d|(?i:trace|debug|info|warn|error)\b)")

# A line that names the document which the lines under it come from.
SOURCE = re.compile(
    r"^(?:[ *#-]{0,8}(?i:source|title|url|link|file|filename|path|document|doc|from|subject|id)"
    r"\**(?: ?\d+)?\**:|<(?:doc|document|source|file|result|article)\b|==> |diff --git "
    r"|(?:-{3,}+|={3,}+) *\w|\[\d+\] |(?i:document|result|source) #?\d+\b).*",
    re.MULTILINE,
)
# A sentence that asks or orders, and so may need a lookup.
ASKS = re.compile(
    r"(?i)[?？]\s*$|\b(?:please|earlier|remind|told you|gave you|mentioned)\b"
    r"|^\W*+(?:now |then |and )?"
    r"(?:use|send|book|add|tell|give|show|put|set|write|order|find|make|run|call|change|cancel)\b"
)
