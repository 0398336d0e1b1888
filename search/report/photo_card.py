"""A photo with its captions written under it, since TensorBoard shows no text beside an image."""

import io
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, islice, takewhile

from PIL import Image, ImageDraw, ImageFont, ImageOps

from search.report.fonts import font_for
from search.report.markup import flattened

WIDTH, HEIGHT = 320, 320

_PHOTO_HEIGHT, _MARGIN, _LETTER, _LINE = 200, 6, 13, 16
_LINES_EACH = 3


def photo_card(jpeg: bytes, caption: str, reference: str) -> bytes:
    """As a JPEG of `WIDTH` by `HEIGHT`."""
    card, top = Image.new("RGB", (WIDTH, HEIGHT), "white"), _PHOTO_HEIGHT + _MARGIN
    with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as photo:
        fitted = ImageOps.contain(photo, (WIDTH, _PHOTO_HEIGHT), Image.Resampling.BILINEAR)
    card.paste(fitted, ((WIDTH - fitted.width) // 2, (_PHOTO_HEIGHT - fitted.height) // 2))
    pen = ImageDraw.Draw(card)
    for text, colour in ((caption, "black"), (f"Reference: {reference}", "#5c6672")):
        font = _font(font_for(flattened(text)).fname)
        for line in islice(_lines(flattened(text), font), _LINES_EACH):
            pen.text((_MARGIN, top), line, colour, font)
            top += _LINE
        top += _MARGIN
    card.save(written := io.BytesIO(), "JPEG", quality=85)
    return written.getvalue()


@cache
def _font(file: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, _LETTER)


def _lines(text: str, font: ImageFont.FreeTypeFont) -> Iterator[str]:
    """They break at spaces, or anywhere in a script that has none."""
    while text:
        widths = accumulate(_width(letter, font) for letter in text)
        fitting = sum(1 for _ in takewhile(lambda width: width <= WIDTH - 2 * _MARGIN, widths))
        space = text.rfind(" ", 0, fitting + 1) if fitting < len(text) else -1
        end = space if space > fitting / 2 else fitting
        yield text[:end]
        text = text[end:].lstrip()


@cache
def _width(letter: str, font: ImageFont.FreeTypeFont) -> float:
    return font.getlength(letter)
