"""Font fallback for user labels in any script."""

import functools
import logging
from contextlib import suppress

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

DEFAULT_FAMILY = "DejaVu Sans"
"""Bundled with Matplotlib. It covers Latin, Greek, Cyrillic, Arabic and Hebrew, but not CJK or Indic scripts."""

_logger = logging.getLogger(__name__)


@functools.cache
def find_font_families(text: str) -> list[str]:
    """Return `DEFAULT_FAMILY`, followed by the installed families needed for the other characters of `text`."""
    families = [DEFAULT_FAMILY]
    missing_characters = _find_missing_characters(
        font_manager.get_font(font_manager.findfont(DEFAULT_FAMILY)), set(filter(str.isprintable, text))
    )
    # Scan the system fonts, since Matplotlib's cached font list omits fonts installed after it was built.
    for path in sorted(font_manager.findSystemFonts(), key=_get_font_sort_key) if missing_characters else []:
        with suppress(OSError, RuntimeError):  # FreeType cannot render this file, e.g. a bitmap font
            font = FT2Font(path)
            if (
                font.scalable
                and (remaining_characters := _find_missing_characters(font, missing_characters)) != missing_characters
            ):
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing_characters = remaining_characters
        if not missing_characters:
            break
    if missing_characters:
        _logger.warning(
            "No installed font has %s. Install one for that script, such as Noto Sans.",
            "".join(sorted(missing_characters)),
        )
    return families


def _find_missing_characters(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if not font.get_char_index(ord(character))}


def _get_font_sort_key(path: str) -> tuple[bool, bool, str]:
    """Sort regular fonts before bold, italic and emoji fonts, and sans-serif fonts before others."""
    name = path.lower()
    return any(style in name for style in ("bold", "italic", "emoji")), "sans" not in name, name
