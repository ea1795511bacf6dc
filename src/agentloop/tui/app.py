"""The inspector's Textual app: sets the theme, switches screens, and reads logs in threads."""

import os
import sys
import time
from functools import partial
from importlib import import_module

from rich.terminal_theme import TerminalTheme
from textual import events, on
from textual.app import App
from textual.color import Color
from textual.theme import Theme
from textual.worker import WorkerFailed, get_current_worker

from agentloop.errors import AgentloopError
from agentloop.trace.text import printable
from agentloop.tui import keys
from agentloop.tui.scan import IncrementalReader, Scan
from agentloop.tui.screens.help import Help
from agentloop.tui.screens.run import RunScreen
from agentloop.tui.screens.runs import RunPicked, RunsScreen

_WIDE, _TALL = 160, 34
_KEY_PAUSE_SECONDS = 0.04
"""How long reading pauses after a key press, so that drawing does not wait for the GIL."""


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
_DARK, _DARK_COLOURS = _theme(
    "dark", "#16181d", "#262a33", "#d7dae0", "#f2777a #99cc8f #e8c170 #7aa7f0 #c79bf2 #6fc7cf"
)
_LIGHT, _LIGHT_COLOURS = _theme(
    "light", "#fcfcfa", "#e7e8ea", "#24292f", "#c4262e #1a7235 #8a5d00 #1f5fc4 #7c3fc7 #0b6e78"
)


def _preferred_theme() -> str:
    """Return the terminal's own colours under `NO_COLOR`, or else go by `COLORFGBG`."""
    if os.environ.get("NO_COLOR"):
        return "ansi-dark"
    return "light" if os.environ.get("COLORFGBG", "").endswith((";7", ";15")) else "dark"


class Inspector(App[None]):
    TITLE = "agentloop"
    CSS_PATH = "inspector.tcss"
    BINDINGS = keys.ANYWHERE
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (_WIDE, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (_TALL, "-tall")]  # noqa: RUF012

    def __init__(self, scan: Scan, number: int | None = None, message: int | None = None) -> None:
        """Start on run `number` at `message`. By default, several runs open as a list."""
        wanted = _preferred_theme()
        super().__init__(ansi_color=wanted.startswith("ansi") or None)
        self.ansi_theme_dark, self.ansi_theme_light = _DARK_COLOURS, _LIGHT_COLOURS
        self.register_theme(_DARK)
        self.register_theme(_LIGHT)
        self.theme = wanted
        self.error: BaseException | None = None
        """What stopped the inspector, to be raised once the terminal is restored."""
        self._scan, self._number, self._message = scan, number, message
        self._started_readers: set[IncrementalReader] = set()
        self._runs_screen: RunsScreen | None = None
        self._paused_until = 0.0

    def on_mount(self) -> None:
        if self._number is None and len(self._scan.verdicts) > 1:
            self.push_screen(self._list_screen_name())
        else:
            picked = RunPicked(self._scan, self._number or 0, message=self._message)
            self.push_screen(self._run_screen(picked))
        self.screen.call_after_refresh(self._update)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.InputEvent) and not isinstance(event, events.MouseMove):
            self._paused_until = time.monotonic() + _KEY_PAUSE_SECONDS
        await super().on_event(event)

    @on(RunScreen.Left)
    def _back_to_list(self) -> None:
        if len(self._scan.verdicts) > 1:
            self.switch_screen(self._list_screen_name())

    @on(RunPicked)
    def _switch_to_run(self, picked: RunPicked) -> None:
        try:
            screen = self._run_screen(picked)
        except (AgentloopError, OSError) as error:
            self.notify(printable(str(error)), severity="error", markup=False)
        else:
            self._number = picked.number
            self.switch_screen(screen)
            screen.call_after_refresh(self._update)

    def _run_screen(self, picked: RunPicked) -> RunScreen:
        screen = RunScreen(picked)
        # Textual applies breakpoints only after it has drawn the screen once without them.
        width, height = self.size
        screen.add_class("-wide" if width >= _WIDE else "-narrow", update=False)
        screen.add_class("-tall" if height >= _TALL else "-short", update=False)
        return screen

    def _list_screen_name(self) -> str:
        """Return the run list's screen name. Installing it keeps its cursor between visits."""
        if not self._runs_screen:
            self._runs_screen = RunsScreen(self._scan)
            self.install_screen(self._runs_screen, "runs")
        return "runs"

    def action_help(self) -> None:
        self.push_screen(Help())

    def action_switch_theme(self) -> None:
        if not self.no_color:
            self.theme = "light" if self.current_theme.dark else "dark"

    @on(RunsScreen.Filtered)
    def _update(self) -> None:
        """Refresh the screens, and start a thread for any of their readers that has none."""
        readers: set[IncrementalReader] = {self._scan}
        if self._runs_screen:
            readers.add(self._runs_screen.run_filter)
        for screen in self.screen_stack:
            if isinstance(screen, RunScreen | RunsScreen) and screen.is_mounted:
                screen.update()
            if isinstance(screen, RunScreen):
                readers.add(screen.log_scan)
                screen.runs = len(self._scan.verdicts)
        for reader in readers - self._started_readers:
            if not reader.done:
                self.run_worker(partial(self._read_in_thread, reader), thread=True)
        self._started_readers = readers
        if self._scan.caught_up and "jsonschema" not in sys.modules:
            # Import it now, or the first key press that shows a call would wait for the import.
            preload = partial(import_module, "jsonschema")
            self.call_after_refresh(self.run_worker, preload, thread=True)
        # A second run may turn up only after the first has been opened.
        undecided = self._number is None and not self._runs_screen and not self._scan.follow
        if undecided and isinstance(self.screen, RunScreen) and not self.screen.user_moved:
            self._back_to_list()

    def _read_in_thread(self, reader: IncrementalReader) -> None:
        worker, updated = get_current_worker(), time.monotonic()

        def between_steps() -> bool:
            nonlocal updated
            now = time.monotonic()
            if now < self._paused_until:
                time.sleep(self._paused_until - now)
            if now - updated > reader.update_seconds:
                self.call_later(self._update)
                self._paused_until, updated = now + _KEY_PAUSE_SECONDS / 2, now
            return worker.is_cancelled

        reader.read(until=between_steps)
        self.call_later(self._update)

    def _handle_exception(self, error: Exception) -> None:
        """Keep the error and exit. Textual's handler prints locals, which may hold API keys.

        Textual has no public hook for this.
        """
        self.error = self.error or (error.error if isinstance(error, WorkerFailed) else error)
        self.panic()
