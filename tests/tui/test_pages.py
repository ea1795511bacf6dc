"""A log's blocks may hold anything, and every page still has to be made."""

from hypothesis import given
from hypothesis import strategies as st
from inspecting import saved
from runs import Run

from agentloop.trace.events import Revision
from agentloop.tui.entry import Entry
from agentloop.tui.launch import open_scan
from agentloop.tui.pages.context import context_page, raw_page
from agentloop.tui.pages.diff import diff_page
from agentloop.tui.pages.lines import Line, as_text, paragraphs, unstyled
from agentloop.tui.pages.message import message_page
from agentloop.tui.pages.rows import row_of
from agentloop.tui.widgets.drawing import one_row, wrapped

KINDS = ["text", "tool_use", "tool_result", "thinking", "image", "other"]
KEYS = ["type", "id", "tool_use_id", "name", "input", "content", "text", "source", "data"]
scalars = st.none() | st.booleans() | st.integers() | st.text(max_size=6) | st.sampled_from(KINDS)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=4,
)
objects = st.dictionaries(st.sampled_from(KEYS), values, max_size=4)
blocks = st.builds(lambda kind, rest: rest | {"type": kind}, st.sampled_from(KINDS), objects)
contents = st.lists(blocks | objects, max_size=3)


def flattened(page):
    for block in page:
        yield from [block] if isinstance(block, Line) else flattened(block())


@given(contents, contents, values, objects, st.integers(1, 90))
def test_any_content_is_drawn_within_the_width(said, answered, setting, revised, width):
    run = Run(setting, warm_up=False, system=setting, tool_choice=revised)
    run.times(2, lambda run, _: run.reply(*said, usage=revised).results(*answered))
    with open_scan(saved(run.add(Revision(index=1, message=revised)).say("Done."))) as scan:
        scan.read()
        _, shown = scan.open(0)
        for entry in (Entry(shown, place) for place in shown.rows()):
            assert one_row(row_of(entry).preview, width).cell_length == width
            for page in (message_page, context_page, diff_page, raw_page):
                assert as_text(page(entry))
            for line in flattened(message_page(entry)):
                assert all(row.cell_length <= max(width, 4) for row in wrapped(line, width))


@given(st.lists(st.tuples(st.sampled_from(["a", "b ", "\n", "c\n"]), st.integers(0, 2500))))
def test_cutting_a_long_text_into_parts_loses_nothing(pieces):
    text = "".join(piece * times for piece, times in pieces[:4])
    shown = "".join(unstyled(*line.spans) for line in flattened(paragraphs(text)))
    assert shown == text.replace("\n", "")
