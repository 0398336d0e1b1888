"""Turning a file's bytes into text: as Unicode, as --encoding says, or as Windows-1252.

chardet says which encoding a file is in. No other code page is read on its word alone, since a
wrong guess would garble captions in silence. Its guess goes into the refusal.
"""

import codecs
import logging
import re
from collections.abc import Iterable, Mapping

from data.errors import InputError

log = logging.getLogger(__name__)

_WESTERN = "cp1252"
_WINDOWS = tuple(f"cp{number}" for number in range(1250, 1259))
_CANDIDATES = (
    *_WINDOWS,
    *("cp874", "cp932", "cp949", "gb18030", "big5", "euc_jp", "iso2022_jp", "koi8_r", "koi8_u"),
    *("iso8859_2", "iso8859_5", "iso8859_7", "iso8859_15", "mac_roman", "cp850", "cp852", "cp866"),
)
# Another Windows code page that comes this near to the best score leaves the matter in doubt.
_NEAR = 0.97
_MOST_LINES = 2_000

# UTF-16 and ISO-2022 can be valid UTF-8 as well, but only they have these bytes.
_NUL, _ESCAPE = b"\0", b"\x1b$"
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# A character within a Latin word, or six in a row. Fewer may be valid UTF-8 by chance.
_SURELY_UTF8 = re.compile(
    rb"[a-z][\xc2-\xc5\xe2]|[\xc3-\xc5].[a-z]|(?:[\xc2-\xf4][\x80-\xbf]++ ?){6}"
)
_WORD_BEYOND_ASCII = re.compile(r"\w{0,20}[^\x00-\x7f][^\s,;|]{0,20}")


def decode(files: Mapping[str, bytes], encoding: str | None) -> dict[str, str]:
    """The text of each file, by its label. `encoding` is used only for those that are not Unicode.

    Without it, those files are judged together, since one short caption says little.
    """
    if encoding:
        _require_known(encoding)
    texts = {label: _as_unicode(raw, label, encoding) for label, raw in files.items()}
    if legacy := {label: files[label] for label, text in texts.items() if text is None}:
        for label, raw in legacy.items():
            _refuse_mixture(raw, label)
        encoding = encoding or _western_or_refuse(legacy)
    return {
        label: _decoded(files[label], str(encoding), label) if text is None else text
        for label, text in texts.items()
    }


def _require_known(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"--encoding {encoding} is no known encoding. Give one such as cp1250 or shift_jis."
        ) from error


def _as_unicode(raw: bytes, label: str, encoding: str | None) -> str | None:
    """The text of a file in UTF-8, UTF-16 or UTF-32, or None if it is in another encoding."""
    if _NUL in raw or raw.startswith(_WIDE_MARKS):
        import chardet  # It takes a while to import, and UTF-8 does not need it.

        found = chardet.detect(raw, compat_names=False)["encoding"] or ""
        if found.startswith(("utf-16", "utf-32")):
            return _decoded(raw, found, label)
        if encoding and codecs.lookup(encoding).name.startswith(("utf-16", "utf-32")):
            return _decoded(raw, encoding, label)
        line = raw.count(b"\n", 0, raw.find(_NUL)) + 1
        raise InputError(
            f"{label} is not a text file: line {line} has a NUL byte. Give text, saved as UTF-8."
        )
    return None if _ESCAPE in raw else _as_utf8(raw)


def _as_utf8(raw: bytes) -> str | None:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return None


def _decoded(raw: bytes, encoding: str, label: str) -> str:
    try:
        return raw.decode(encoding)
    except UnicodeError as error:
        raise InputError(
            f"{label} cannot be read as {encoding} ({error}). Check --encoding."
        ) from error


def _lines_beyond_ascii(raw: bytes) -> dict[int, bytes]:
    lines = enumerate(raw.splitlines(), start=1)
    return {number: line for number, line in lines if not line.isascii() or _ESCAPE in line}


def _refuse_mixture(raw: bytes, label: str) -> None:
    """Refuse a file that is partly UTF-8, since any one encoding would garble some of it."""
    lines = _lines_beyond_ascii(raw)
    others = [number for number, line in lines.items() if _as_utf8(line) is None]
    for number, line in lines.items():
        is_utf8 = line.startswith(codecs.BOM_UTF8) or (_SURELY_UTF8.search(line) and _as_utf8(line))
        if is_utf8 and others:
            raise InputError(
                f"{label} is UTF-8 in line {number}, but not in line {others[0]}, so no --encoding "
                "fits all of it. Mend that line, or save each part as UTF-8 and join them again."
            )


def _western_or_refuse(files: Mapping[str, bytes]) -> str:
    """Windows-1252, if the files are clearly in it. Otherwise the user must say."""
    import chardet

    sample = _sample_of(files.values())
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_CANDIDATES, compat_names=False
    )
    best = guesses[0]
    near = [g["encoding"] for g in guesses if g["confidence"] >= _NEAR * best["confidence"]]
    likely = [best["encoding"] or _WESTERN, *(name for name in near if name in _WINDOWS)]
    readings = {sample.decode(name, errors="replace"): name for name in likely}
    label, western = next(iter(files)), sample.decode(_WESTERN, errors="replace")
    if list(readings) != [western] or "\ufffd" in western:
        readings |= {} if "\ufffd" in western else {western: _WESTERN}
        agreed = set.intersection(*(set(text.split()) for text in readings))
        words = {
            name: [w for w in text.split() if w not in agreed] for text, name in readings.items()
        }
        offers = (
            f"--encoding {name} gives {_word_of(' '.join(words[name]) or text)!r}"
            for text, name in readings.items()
        )
        raise InputError(
            f"{label} is not UTF-8, and its encoding cannot be told for sure. Save it as UTF-8, or "
            f"tell `prepare` or `score` which it is: {', and '.join(offers)}."
        )
    log.warning("%s is not UTF-8, and was read as cp1252, as in %r.", label, _word_of(western))
    return _WESTERN


def _sample_of(files: Iterable[bytes]) -> bytes:
    """Lines that tell the encoding, less their names, numbers and separators, which mislead."""
    lines = [line for raw in files for line in _lines_beyond_ascii(raw).values()]
    kept = []
    for line in lines[:: 1 + len(lines) // _MOST_LINES]:
        words = (w for w in re.split(rb'[\s,;"]+', line) if w.isalpha() or not w.isascii())
        kept.append(line if _ESCAPE in line else b" ".join(words))
    return b"\n".join(dict.fromkeys(kept)) + b"\n"


def _word_of(text: str) -> str:
    return word[0] if (word := _WORD_BEYOND_ASCII.search(text)) else text[:30]
