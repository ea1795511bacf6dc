"""The inspector's key bindings, from which the footer and the help screen are built."""

from textual.binding import Binding, BindingType

TABS = ("Message", "Context", "Diff", "Repeats", "Raw", "Verdict")


def _key(keys: str, action: str, name: str, tooltip: str, *, footer: str | None = None) -> Binding:
    """Return a binding. If `footer` is given, the footer shows it with that key label."""
    # A key that opens a prompt is handled at once, so that what is typed next lands in the prompt.
    priority = action in ("go_to", "search", "filter")
    slug = name.replace(" ", "-")
    return Binding(keys, action, name, bool(footer), footer, priority, tooltip, slug)


MOVING: list[BindingType] = [
    _key("j,down", "step(1)", "step", "Next message, or scroll down", footer="j/k"),
    _key("k,up", "step(-1)", "up", "Previous message, or scroll up"),
    _key("space,pagedown", "page(1)", "page down", "A page down"),
    _key("pageup", "page(-1)", "page up", "A page up"),
    _key("ctrl+d", "page(0.5)", "half down", "Half a page down"),
    _key("ctrl+u", "page(-0.5)", "half up", "Half a page up"),
    _key("g,home", "top", "top", "To the start"),
    _key("G,end", "bottom", "bottom", "To the end"),
]
CHOOSING: list[BindingType] = [
    _key("enter", "choose", "open", "Open a run, a fold, a message or a first occurrence"),
]
JUMPING: list[BindingType] = [
    _key("l,right", "turn(1)", "next turn", "Next turn"),
    _key("h,left", "turn(-1)", "previous turn", "Previous turn"),
    _key("colon", "go_to", "go to", "Go to message 12, turn t12 or call c12"),
    _key("o", "onset", "loop start", "To where the loop began", footer="o"),
    _key("O", "lead_up", "earlier failure", "To the failure that came before the loop"),
    _key("c", "carry_on(1)", "next finding", "On to the next finding or breakpoint"),
    _key("C", "carry_on(-1)", "previous finding", "Back to the one before"),
    _key("b", "breakpoint", "breakpoint", "Break on this tool, or stop doing so"),
    _key("slash", "search", "search", "Search the messages", footer="/"),
    _key("n", "search_on(1)", "next match", "Next match"),
    _key("N", "search_on(-1)", "previous match", "Previous match"),
]
VIEWING: list[BindingType] = [
    _key("f", "filter", "filter", "Show only the rows with some text"),
    _key("v", "verdict", "verdict", "The full verdict, and back"),
    *(
        _key(
            str(n),
            f"show_tab({n - 1})",
            "tabs" if n == 1 else f"tab {n}",
            f"The {tab} tab",
            footer=f"1-{len(TABS)}" if n == 1 else None,
        )
        for n, tab in enumerate(TABS, start=1)
    ),
    _key("right_square_bracket", "tab(1)", "next tab", "Next detail tab"),
    _key("left_square_bracket", "tab(-1)", "previous tab", "Previous detail tab"),
    _key("J", "scroll_detail(1)", "detail down", "Scroll the detail down"),
    _key("K", "scroll_detail(-1)", "detail up", "Scroll the detail up"),
    _key("tab,shift+tab", "other_pane", "pane", "To the other pane"),
    _key("plus", "zoom", "zoom", "Give this pane the whole screen, and back"),
    _key("z", "fold", "fold", "Open or close these repeats"),
    _key("Z", "fold_all", "fold all", "Open or close all repeats"),
    _key("y", "copy", "copy", "Copy what the detail shows"),
    _key("Y", "copy_command", "copy command", "Copy the command that tests a fix"),
    _key("R", "copy_request", "copy request", "Copy the request as it was sent"),
    _key("s", "open_subagent", "sub-agent", "Open this call's sub-agent; after p, its next one"),
    _key("p", "open_parent", "parent", "Go to the call that started this sub-agent"),
    _key("F", "follow", "follow", "Follow a run that is being recorded, or stay here"),
    _key("escape", "back", "back", "Leave a zoom, a filter, a search or the run"),
]
LISTING: list[BindingType] = [
    _key("l,right", "open", "open run", "Open this run", footer="enter"),
    _key(
        "f,slash",
        "filter",
        "filter runs",
        "Only runs with tool:X, rule:X or text",
        footer="/",
    ),
    _key("escape", "show_only('')", "all runs", "Show all runs again"),
]
ANYWHERE: list[BindingType] = [
    _key("t", "switch_theme", "theme", "Light or dark"),
    _key("question_mark", "help", "help", "These keys", footer="?"),
    _key("q", "quit", "quit", "Quit", footer="q"),
    Binding(
        "ctrl+c", "quit", show=False, priority=True, tooltip="Quit, even from a prompt", id="end"
    ),
]

SECTIONS = {
    "Move": [*MOVING, *CHOOSING],
    "Jump": JUMPING,
    "View": VIEWING,
    "In the list of runs": LISTING,
    "Anywhere": ANYWHERE,
}
