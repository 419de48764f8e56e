"""How a Text attribute, and a search of one, is cut into words.

From Hebrew onwards, Unicode's scripts write vowels and tones as combining marks, which are part
of a word although they are not letters. This module calls their letters "markable".
"""

import functools
import re
import unicodedata

_MAX_WORD_LENGTH = 255
_MARKABLE = "[\u0590-\U0010ffff]"
_ANY_MARKABLE = re.compile(_MARKABLE)
_LETTERS = r"[^\W_]+"
_JOINERS = "\u200c\u200d"
_VARIATION_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
_EUROPEAN_ACCENTS = re.compile("[\u0300-\u036f]")


def words(text: str) -> list[str]:
    """Return the text's runs of letters and digits with their marks, without case or accents."""
    folded = _EUROPEAN_ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    if not _ANY_MARKABLE.search(folded):
        # The full patterns are slow to build, and most text has no need of them.
        return [each[:_MAX_WORD_LENGTH] for each in re.findall(_LETTERS, folded)]
    word, optional_marks = _patterns()
    return [optional_marks.sub("", each)[:_MAX_WORD_LENGTH] for each in word.findall(folded)]


@functools.cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return the pattern of a word, and that of the marks which writers may leave out."""
    marks = _marks(0x0590, 0x20000) + _VARIATION_SELECTORS
    marked = f"(?<={_MARKABLE})[{marks}][{marks}{_JOINERS}]*"
    hebrew_and_arabic_points = _marks(0x0590, 0x0700)
    return (
        re.compile(f"{_LETTERS}(?:{marked}(?:(?={_MARKABLE}){_LETTERS})?)*"),
        re.compile(f"[{hebrew_and_arabic_points}{_VARIATION_SELECTORS}{_JOINERS}]"),
    )


def _marks(start: int, stop: int) -> str:
    return "".join(c for c in map(chr, range(start, stop)) if unicodedata.category(c)[0] == "M")
