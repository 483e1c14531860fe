"""`treadle timeline --follow`."""

import time

from rich.console import Console
from rich.live import Live

from treadle._api.timeline.timeline import Timeline
from treadle._api.timeline.viewer import Viewer

_FRAME_SECONDS = 0.2
_PIPED_FRAME_SECONDS = 2.0


def follow(viewer: Viewer, timeline: Timeline) -> None:
    """Starts with `timeline`, and returns once the viewer's job is final, if it has one."""
    console = Console()
    redraws = console.is_terminal and not console.is_dumb_terminal
    last = _redraw(console, viewer, timeline) if redraws else _append(viewer, timeline)
    last.show()


def _redraw(console: Console, viewer: Viewer, timeline: Timeline) -> Timeline:
    with Live(console=console, auto_refresh=False, vertical_overflow="crop") as live:
        while not viewer.finished:
            width, height = console.size
            # The last line is the cursor's.
            frame = timeline._text(max(width, 1), console.encoding, max(height - 1, 1), None)
            live.update(frame, refresh=True)
            time.sleep(_FRAME_SECONDS)
            timeline = viewer.look()
        live.transient = True  # The whole timeline takes its place. After Ctrl-C, it stays.
    return timeline


def _append(viewer: Viewer, timeline: Timeline) -> Timeline:
    """Prints a frame now and then, if there is more to see."""
    shown, due = None, time.monotonic()
    while not viewer.finished:
        if (timeline.end, timeline.missing) != shown and time.monotonic() >= due:
            timeline.show()
            print(flush=True)
            shown, due = (timeline.end, timeline.missing), time.monotonic() + _PIPED_FRAME_SECONDS
        time.sleep(_FRAME_SECONDS)
        timeline = viewer.look()
    return timeline
