"""The help screen: lists the key bindings, and explains the symbols and terms."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.keys import format_key
from textual.screen import ModalScreen

from agentloop.tui.keys import SECTIONS
from agentloop.tui.pages.lines import BLANK, NAME, STRONG, Page, line
from agentloop.tui.widgets.views import Pager

_KEY_WIDTH = 18
SIGNS = {
    "◆ ! ●": "In the margin: where the loop began, a warning, a breakpoint",
    "= ▸ │": "A turn with no progress; such turns folded, and opened",
    "└ ✗ …": "A result, one that failed, one that never came",
    "#7": "A call's number, which ties it to its result",
    "↳": "The sub-agent that a call started",
    "• = ✗": "In the strip, a turn with progress, with none, with an error",
}
WORDS = {
    "turn": "One reply of the model, with the results of its calls",
    "runaway": "A run in which the agent kept going without getting anywhere",
    "unclear": "The run did not finish, and may or may not be stuck",
    "wasted": "What was spent after the loop's first attempt",
}


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark", "dismiss")]

    def compose(self) -> ComposeResult:
        pager = Pager(_help_page)
        pager.border_title, pager.border_subtitle = "Keys", "j and k scroll, esc closes"
        yield pager


def _help_page() -> Page:
    sections = {
        title: {_key_names(key): key.tooltip for key in keys if isinstance(key, Binding)}
        for title, keys in SECTIONS.items()
    }
    for title, entries in (sections | {"Signs": SIGNS, "Words": WORDS}).items():
        yield line((title, STRONG))
        for keys, meaning in entries.items():
            yield line(meaning, margin=(f"  {keys}".ljust(_KEY_WIDTH), NAME))
        yield BLANK


def _key_names(binding: Binding) -> str:
    return " ".join(map(format_key, binding.key.split(",")))
