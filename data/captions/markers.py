"""Removing the markers that training code puts around a caption, such as `<start>` and `endseq`."""

import re

_NAMES = "start|end|s|sos|bos|eos|soc|eoc|cls|sep|pad|null|image|startoftext|endoftext"
_NAMES += "|im_start|im_end|eot_id|end_of_turn"
_MARKER = rf"(?:<[/|]?(?:{_NAMES})\|?>|\[(?:{_NAMES})\]|<?\b(?:start|end)_?(?:seq|sen|token)\b>?)"
_OPENING = re.compile(rf"\s*(?:{_MARKER}\s*)++", re.IGNORECASE)
_MARKERS = re.compile(_MARKER, re.IGNORECASE)
# A quick test that spares most captions the slower patterns.
_HINT = re.compile(r"[<\[]|seq|sen\b|token|SEQ|SEN\b|TOKEN")
# These are words too, so they count only if nearly every caption has them.
_BARE_OPENING = re.compile(r"(?:start|sos|bos) +(?=\S)", re.IGNORECASE)
_BARE_ENDINGS = (" end", " eos", " END", " EOS")
_NEARLY_ALL = 0.9


def without_markers(given: list[str]) -> list[str]:
    """One file's captions without their start and end markers."""
    captions = [_trimmed(caption) for caption in given]
    enough = max(2, _NEARLY_ALL * len(captions))
    if sum(1 for caption in captions if _BARE_OPENING.match(caption)) > enough:
        captions = [c[found.end() :] if (found := _BARE_OPENING.match(c)) else c for c in captions]
    # "At the end" is part of a caption, whereas a marker follows all sorts of words.
    marked = [caption for caption in captions if caption.endswith(_BARE_ENDINGS)]
    if sum(not caption.endswith("the end") for caption in marked) > enough:
        captions = [c[:-4].rstrip() if c.endswith(_BARE_ENDINGS) else c for c in captions]
    return captions


def _trimmed(caption: str) -> str:
    """Remove the unmistakable markers from both ends of one caption."""
    if not _HINT.search(caption):
        return caption
    start = opening.end() if (opening := _OPENING.match(caption)) else 0
    end = len(caption)
    for marker in reversed(list(_MARKERS.finditer(caption, start))):
        if caption[marker.end() : end].strip(" ."):
            break
        end = marker.start()
    return caption[start:end].strip() if (start, end) != (0, len(caption)) else caption
