"""What each family of models charges for media, in tokens. From published formulas and reports."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil

ImagePrice = Callable[[int, int, str], float]
"""Of width, height and the detail that the block asks for."""

# Anthropic gives 1,500 to 3,000 for a page's text; the same pages hold the same text for any model.
_PAGE_TEXT = 2_250
_GEMINI_LEVELS = {"ultra_high": 2_240, "high": 1_120, "medium": 560, "low": 280}


@dataclass(frozen=True, slots=True)
class MediaRates:
    """One family's tokens for an image, a page and a second."""

    name: str
    """Enters message digests, so changing one drops stored plans."""
    image: ImagePrice
    pdf_page: int
    audio_second: int = 32
    video_second: int = 300
    variant: int = 0
    """Differs between the rates that share a name."""


def _tiles(base: int, per_tile: int, width: int, height: int, detail: str) -> float:
    if detail == "low":
        return base
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    across, down = (ceil(max(round(side * scale), 1) / 512) for side in (width, height))
    return base + per_tile * across * down


def _patches(side: int, most: int, factor: float, width: int, height: int, detail: str) -> float:
    return min(ceil(width / side) * ceil(height / side), most) * factor


def _openai_patches(width: int, height: int, detail: str) -> float:
    return _patches(32, {"low": 256, "high": 2_500}.get(detail, 12_000), 1.2, width, height, detail)


def _claude_area(width: int, height: int, detail: str) -> float:
    scale = min(1, 1568 / max(width, height))
    return min(width * height * scale**2 / 750, 1_600)


def _gemini_tiles(width: int, height: int, detail: str) -> float:
    return 258 * min(ceil(width / 768), 4) * min(ceil(height / 768), 4)


def _gemini_level(width: int, height: int, detail: str) -> float:
    return next((tokens for level, tokens in _GEMINI_LEVELS.items() if detail.endswith(level)), 1_120)


def _small(factor: float) -> MediaRates:
    image = partial(_patches, 32, 1_536, factor)
    return MediaRates("openai-small", image, _PAGE_TEXT + 2_500, audio_second=10, variant=round(factor * 100))


# The first match wins, so a name that is newer than this table gets its family's newest prices.
_RATES = (
    (
        r"claude-(?:3|(?:opus|sonnet|haiku)-4(?![-.](?:[7-9]|\d\d)\b))",
        MediaRates("claude-area", _claude_area, _PAGE_TEXT + 1_600),
    ),
    (r"claude", MediaRates("claude-patches", partial(_patches, 28, 4_784, 1), _PAGE_TEXT + 2_700)),
    (r"gemini-[12]\b", MediaRates("gemini-tiles", _gemini_tiles, 258)),
    (r"gemini", MediaRates("gemini-levels", _gemini_level, 560, audio_second=25, video_second=100)),
    (r"gpt-4\.1-mini", _small(1.62)),
    (r"gpt-4\.1-nano", _small(2.46)),
    (r"\bo4-mini", _small(1.72)),
    # The vendor's page gave these two the factors of GPT-4.1, but reported bills show less.
    (r"gpt-5-mini", _small(1.2)),
    (r"gpt-5-nano", _small(1.5)),
    (
        r"gpt-4o-mini",
        MediaRates(
            "openai-tiles", partial(_tiles, 2_833, 5_667), _PAGE_TEXT + 765, audio_second=10, variant=1
        ),
    ),
    (
        r"gpt-4|gpt-5(?:\.1)?(?![.\d])|(?:^|/)o[13]\b",
        MediaRates("openai-tiles", partial(_tiles, 85, 170), _PAGE_TEXT + 765, audio_second=10),
    ),
    (r"gpt-(?!oss)", MediaRates("openai-patches", _openai_patches, _PAGE_TEXT + 2_500, audio_second=10)),
)
_UNKNOWN = MediaRates("unknown", partial(_patches, 28, 4_096, 1), _PAGE_TEXT + 765)


def rates_for(model_name: str) -> MediaRates:
    return next((rates for pattern, rates in _RATES if re.search(pattern, model_name.lower())), _UNKNOWN)
