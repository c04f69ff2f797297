"""How each kind of value may be spelt."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import BeforeValidator, Field, PlainValidator

from langchain_context_budget.core.budget.limits import Size

_SIZE = re.compile(r"(\d+(?:_\d+)*(?:\.\d+)?)\s*([km%]?)", re.ASCII)
_MULTIPLES = {"": 1, "k": 1_000, "m": 1_000_000}
_LABEL = re.compile(r"[A-Za-z][\w.]*", re.ASCII)
# Label names that our metrics or the exporter use. Prometheus writes a dot as an underscore.
_TAKEN_LABEL = re.compile(r"(gen_ai|context_budget|otel)[._].*|error[._]type|le")


def folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _size(value: Any) -> Size:
    match = _SIZE.fullmatch(folded(str(value)))
    # "8.000" is eight thousand to some and eight to others, and 0.25 may be meant as a share.
    if not match or ("." in match[1] and not match[2]):
        raise ValueError("give whole tokens (8000, 8_000, 8k) or a share of the window (25%)")
    number = float(match[1])
    if match[2] != "%":
        return round(number * _MULTIPLES[match[2]])
    if number > 100:
        raise ValueError("a share of the window cannot be over 100%")
    return f"{number:g}%"


def _zone(value: Any) -> Size:
    if (size := _size(value)) in (0, "0%"):
        raise ValueError("give a size above zero, or leave it unset")
    return size


def _tokens(value: Any) -> int:
    if isinstance(size := _zone(value), str):
        raise ValueError("give tokens (8000, 8_000, 8k), not a share")
    return size


def _fraction(value: Any) -> Any:
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip())) and match[2] == "%":
        return float(match[1]) / 100
    return value


def _switch(value: Any) -> Any:
    return {"true": "on", "false": "off"}.get(folded(str(value)), folded(value))


def _lookup(value: Any) -> Size:
    if (switch := _switch(value)) in ("on", "off"):
        return str(switch)
    try:
        return _size(value)
    except ValueError as error:
        raise ValueError(f"use on or off, or {error}") from None


def _compact_at(value: Any) -> Size:
    try:
        return "cheapest" if folded(value) == "cheapest" else _zone(value)
    except ValueError as error:
        raise ValueError(f"use cheapest, or {error}") from None


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


def _labels(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError('give names with their values, such as {"tenant": "acme"}')
    for name, label in value.items():
        if not (isinstance(name, str) and _LABEL.fullmatch(name)):
            raise ValueError(f"rename {name!r}: use a letter, then letters, digits, dots and underscores")
        if _TAKEN_LABEL.fullmatch(name):
            raise ValueError(f"rename {name!r}, since metrics use that name themselves")
        if not isinstance(label, str | int | float | UUID | None):
            raise ValueError(f"give text or a number for {name!r}")
    # None is left out, so that a run with no tenant needs no code of its own in `per_run`.
    return {name: str(label) for name, label in value.items() if label is not None}


def json_like(example: str) -> BeforeValidator:
    """Reads a mapping that is given as JSON text, as a variable must give it."""

    def read(value: Any) -> Any:
        try:
            return json.loads(value) if isinstance(value, str) else value
        except (ValueError, RecursionError):
            raise ValueError(f"give JSON such as {example}") from None

    return BeforeValidator(read)


Labels = Annotated[dict[str, str], BeforeValidator(_labels), json_like('{"tenant": "acme"}')]
CompactAt = Annotated[Size, PlainValidator(_compact_at)]
Lookup = Annotated[Size, PlainValidator(_lookup)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Tokens = Annotated[int, PlainValidator(_tokens)]
Zone = Annotated[Size, PlainValidator(_zone)]
Buffer = Annotated[Size, PlainValidator(_size)]
Fraction = Annotated[float, BeforeValidator(_fraction), Field(gt=0, lt=1)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
AtLimit = Annotated[Literal["raise", "end"], BeforeValidator(folded)]
Flag = Annotated[bool, BeforeValidator(folded)]
Mode = Annotated[Literal["enforce", "observe", "off"], BeforeValidator(folded)]
Recall = Annotated[Literal["auto", "on", "off"], BeforeValidator(_switch)]
