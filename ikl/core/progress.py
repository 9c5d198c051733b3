"""One line of progress for work that keeps a terminal or a notebook waiting. A pipe or a log file gets none.

Public functions are marked as `working`. A thread draws the line, so it moves even while numpy is busy, and the
loops inside only count.
"""

import os
import shutil
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from traceback import clear_frames
from typing import TypeVar

T = TypeVar("T")
DELAY, TICK = 2.0, 0.5  # seconds before the line shows, and between its redrawings

_drawing = threading.Lock()
if hasattr(os, "register_at_fork"):  # a process that is forked in the middle of a write could never flush
    os.register_at_fork(
        before=_drawing.acquire, after_in_parent=_drawing.release, after_in_child=_drawing.release
    )


@dataclass(eq=False)
class Stage:
    """A step of the work, with how much of it is done."""

    verb: str
    total: int | None = None
    done: int = 0
    note: str = ""
    resumed: int = 0  # what was done before `start`
    start: float = field(default_factory=time.monotonic)


class _Line:
    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self._start = time.monotonic()
        self._thread: threading.Thread | None = None

    def show(self, wanted: bool) -> None:
        if wanted and self._thread is None:
            self._stop = threading.Event()
            self._thread = threading.Thread(target=self._draw, daemon=True)
            self._thread.start()
        elif not wanted and self._thread is not None:
            self._stop.set()
            self._thread.join()
            self._thread = None

    def _draw(self) -> None:
        width, wait = 0, DELAY
        while not self._stop.wait(wait):
            text, wait = self._text(shutil.get_terminal_size().columns - 1), TICK
            _write("\r" + text.ljust(width))
            width = len(text)
        if width:
            _write(f"\r{' ' * width}\r")

    def _text(self, width: int) -> str:
        """The time so far, and the outermost stage that counts. Failing that, the innermost's name."""
        from tqdm import tqdm

        stages, now = self.stages.copy() or [Stage("")], time.monotonic()
        shown = next((stage for stage in stages if stage.total or stage.done), stages[-1])
        text = f"{tqdm.format_interval(now - self._start)} {shown.verb}"
        if not shown.total:
            return (f"{text}: {shown.done:,}" if shown.done else text)[:width]
        form = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}, {remaining} left{postfix}"
        return tqdm.format_meter(
            *(shown.done, shown.total, now - shown.start, width, text),
            ascii=True,
            bar_format=form,
            postfix=shown.note,
            initial=shown.resumed,
        )


def _write(text: str) -> None:
    with _drawing, suppress(OSError, ValueError):  # a terminal that has gone is no reason to lose the work
        print(text, end="", file=sys.stderr, flush=True)


_line: ContextVar[_Line | None] = ContextVar("line", default=None)


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _watched() -> bool:
    # A notebook's stderr is no terminal, but it does redraw a line.
    return _in_notebook() or getattr(sys.stderr, "isatty", bool)()


@contextmanager
def working(verb: str, total: int | None = None, done: int = 0) -> Iterator[Stage]:
    """A block or, as a decorator, a function that may take long. The outermost one owns the line."""
    line, stage = _line.get() or _Line(), Stage(verb, total, done, resumed=done)
    token, outermost = _line.set(line), not line.stages
    line.stages.append(stage)
    try:
        if outermost:
            line.show(_watched())
        yield stage
    except KeyboardInterrupt as stop:
        if not (outermost and _in_notebook()):
            raise
        # A notebook takes seconds to typeset a deep traceback, and then keeps its frames' arrays alive.
        clear_frames(stop.__traceback__)
        raise KeyboardInterrupt from None
    finally:
        line.stages.remove(stage)
        _line.reset(token)
        if outermost:
            line.show(False)


def show_progress(wanted: bool | None) -> None:
    """Overrule the default for the rest of the outermost `working`. None changes nothing."""
    if wanted is not None and (line := _line.get()):
        line.show(wanted)


def progress(items: Iterable[T], verb: str, total: int | None = None) -> Iterator[T]:
    """The items, counted on the line of the call that is `working`."""
    stages = line.stages if (line := _line.get()) else []
    stages.append(stage := Stage(verb, len(items) if isinstance(items, Sized) else total))
    try:
        for item in items:
            yield item
            del item  # or a large one would stay in memory beside the next
            stage.done += 1
    finally:
        stages.remove(stage)
