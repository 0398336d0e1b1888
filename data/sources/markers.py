"""The marks that training code puts around a caption, such as `<start>` and `endseq`."""

import logging
import re

from data.errors import counted

log = logging.getLogger(__name__)

_NAMES = "start|end|s|sos|bos|eos|soc|eoc|cls|sep|pad|null|image|startoftext|endoftext"
_MARKER = rf"(?:<[/|]?(?:{_NAMES})\|?>|\[(?:{_NAMES})\]|<?\b(?:start|end)_?(?:seq|sen|token)\b>?)"
_OPENING = re.compile(rf"\s*(?:{_MARKER}\s*)++", re.IGNORECASE)
_MARKERS = re.compile(_MARKER, re.IGNORECASE)
_HINT = re.compile(r"[<\[]|seq|sen\b|token|SEQ|SEN\b|TOKEN")
# These are words too, so they count only if they stand around nearly every caption.
_BARE_PAIR = re.compile(r"(?:start|sos|bos)\s+(.*\S)\s+(?:end|eos)", re.IGNORECASE)
_NEARLY_ALL = 0.9


def without_markers(captions: list[str]) -> list[str]:
    inner = [match[1] for caption in captions if (match := _BARE_PAIR.fullmatch(caption))]
    if len(inner) > max(1, _NEARLY_ALL * len(captions)):
        return [match[1] if (match := _BARE_PAIR.fullmatch(c)) else c for c in captions]
    return [_trimmed(caption) for caption in captions]


def report_markers(given: list[str], cleaned: list[str], label: str) -> int:
    changed = [before for before, after in zip(given, cleaned, strict=True) if before != after]
    if changed:
        log.warning(
            "Took start and end markers off %s of %s, such as %r.",
            counted(len(changed), "caption"),
            label,
            changed[0][:80],
        )
    return len(changed)


def _trimmed(caption: str) -> str:
    if not _HINT.search(caption):
        return caption
    start = opening.end() if (opening := _OPENING.match(caption)) else 0
    end = len(caption)
    for marker in reversed(list(_MARKERS.finditer(caption, start))):
        if caption[marker.end() : end].strip(" ."):
            break
        end = marker.start()
    return caption[start:end].strip() if (start, end) != (0, len(caption)) else caption
