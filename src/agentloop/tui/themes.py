"""The dark and the light theme, each with its own values for the ANSI colours."""

import os

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme


def _theme(name: str, back: str, panel: str, fore: str, hues: str) -> tuple[Theme, TerminalTheme]:
    red, green, yellow, blue, *_ = hues.split()
    theme = Theme(
        name,
        primary=blue,
        accent=blue,
        error=red,
        success=green,
        warning=yellow,
        foreground=fore,
        background=back,
        surface=back,
        panel=panel,
        dark=name == "dark",
    )
    named = [Color.parse(colour).rgb for colour in (back, *hues.split(), fore)]
    return theme, TerminalTheme(named[0], named[-1], named)


# The hues are red, green, yellow, blue, magenta and cyan.
DARK, DARK_COLOURS = _theme(
    "dark", "#16181d", "#262a33", "#d7dae0", "#f2777a #99cc8f #e8c170 #7aa7f0 #c79bf2 #6fc7cf"
)
LIGHT, LIGHT_COLOURS = _theme(
    "light", "#fcfcfa", "#e7e8ea", "#24292f", "#c4262e #1a7235 #8a5d00 #1f5fc4 #7c3fc7 #0b6e78"
)


def preferred_theme() -> str:
    """Return the terminal's own colours under `NO_COLOR`, or else go by `COLORFGBG`."""
    if os.environ.get("NO_COLOR"):
        return "ansi-dark"
    return "light" if os.environ.get("COLORFGBG", "").endswith((";7", ";15")) else "dark"
