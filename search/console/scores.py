"""Scores as text. All that prints a score, a difference or an interval does so through here."""

import math
from collections.abc import Mapping

_SMALLEST_ORDINARY = 0.01
_SIGNIFICANT_DIGITS = 3
_MOST_DECIMALS = 8
# Anything smaller is a rounding error, or the tiny term that COCO's BLEU adds to a count of zero.
_NOISE = 1e-12


def score_text(
    number: float, decimals: int = 3, *, sign: str = "", beside: float = 0, percent: bool = False
) -> str:
    """A score with `decimals` places, or with three significant digits if it is under 0.01.

    So 0.58312 is 0.583, 0.0002 is 0.000200 and 2e-9 is 2.00e-09. Only zero prints as zero.

    Args:
        sign: "+" shows the sign of a difference.
        beside: The largest number that it is printed with, such as the mean of a standard
            deviation. It takes that one's places, unless it would vanish in them.
        percent: Print it times 100, with two places fewer.
    """
    if abs(number) < _NOISE:
        number = 0.0
    if _NOISE <= (size := max(abs(number), abs(beside))) < _SMALLEST_ORDINARY:
        decimals = _place_of_first_digit(size) + _SIGNIFICANT_DIGITS - 1
    if number and not round(number, decimals):
        decimals = _place_of_first_digit(number)
    if percent:
        number, decimals = 100 * number, decimals - 2
    if decimals > _MOST_DECIMALS:
        return f"{number:{sign}z.{_SIGNIFICANT_DIGITS - 1}e}"
    return f"{number:{sign}z.{decimals}f}"


def score_table(columns: Mapping[str, Mapping[str, float]]) -> str:
    """A row for each metric, and a column for each split, aligned at the decimal point."""
    metrics = list(dict.fromkeys(metric for scores in columns.values() for metric in scores))
    width = max([20, *map(len, metrics)])
    lines = [f"  {name:<{width}}" for name in ("", *metrics)]
    for split, scores in columns.items():
        texts = [score_text(scores[metric], 4) if metric in scores else "" for metric in metrics]
        cells = [split, *_aligned(texts)]
        room = max(8, *map(len, cells))
        lines = [f"{line} {cell:>{room}}" for line, cell in zip(lines, cells, strict=True)]
    return "\n".join(line.rstrip() for line in lines[0 if any(columns) else 1 :])


def _aligned(texts: list[str]) -> list[str]:
    """The texts, padded on the right so that as much follows each one's decimal point."""
    lengths = [len(text.partition(".")[2]) for text in texts]
    return [text + " " * (max(lengths) - n) for text, n in zip(texts, lengths, strict=True)]


def _place_of_first_digit(number: float) -> int:
    """4 for 0.0002."""
    return -math.floor(math.log10(abs(number)))
