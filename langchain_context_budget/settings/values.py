"""How each kind of value may be spelt."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from langchain_context_budget.core.budget.limits import Size

_SIZE = re.compile(r"(\d+(?:_\d+)*(?:\.\d+)?)\s*([km%]?)", re.ASCII)
_MULTIPLES = {"": 1, "k": 1_000, "m": 1_000_000}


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
