"""A line on standard error with the current stage, its fraction done and the elapsed time."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from shutil import get_terminal_size
from typing import Self

_INTERACTIVE_INTERVAL = 1.0  # seconds between updates
_EARLY_LOG_INTERVAL, _LOG_INTERVAL = 10.0, 60.0  # the first applies until the second has passed

_start_time: ContextVar[float | None] = ContextVar("dmca_progress_start", default=None)


@dataclass(eq=False)
class _Step:
    title: str | None
    get_fraction: Callable[[], float] | None


# The open steps of the display of this context, outermost first.
_steps: ContextVar[list[_Step] | None] = ContextVar("dmca_progress_steps", default=None)


@contextmanager
def track_step(
    title: str | None = None, get_fraction: Callable[[], float] | None = None
) -> Iterator[None]:
    """Show a step of the current stage on the display of this context, if there is one.

    Parameters
    ----------
    title : str, optional
        By default, the step has the title of the enclosing step, or else the number of the pass.
    get_fraction : callable, optional
        Returns the fraction of the step that is done. The display's thread calls it for each
        update, so the work itself does not have to report anything.
    """
    if (steps := _steps.get()) is None:
        yield
        return
    steps.append(step := _Step(title, get_fraction))
    try:
        yield
    finally:
        steps.remove(step)  # the steps of generators need not end in reverse order


def track_items[Item](
    items: Iterable[Item], total: int, get_size: Callable[[Item], int], title: str | None = None
) -> Iterator[Item]:
    """Yield `items` as a step, whose fraction is the size of the consumed items over `total`."""
    consumed_size = 0
    with track_step(title, lambda: consumed_size / total):
        for item in items:
            yield item
            consumed_size += get_size(item)


@contextmanager
def share_start_time() -> Iterator[None]:
    """Make all displays in this context count the time from now, as parts of one command."""
    token = _start_time.set(time.monotonic())
    try:
        yield
    finally:
        _start_time.reset(token)


class ProgressDisplay:
    """A context in which a thread shows the status, so that time advances during a long pass.

    A terminal or a notebook has one line, which is overwritten and finally erased. That is text in
    a notebook too, since widgets need an extension that the server may lack. A log file gets a new
    line for each update.
    """

    def __init__(self, stage: str, is_enabled: bool = True) -> None:
        self._status: tuple[str, float | None] = stage, None
        self._pass_count = 0
        self._steps: list[_Step] = []
        self._start_time = _start_time.get() or time.monotonic()
        self._is_closed = threading.Event()
        self._thread = None
        if is_enabled and sys.stderr is not None:
            self._thread = threading.Thread(target=self._show, name="dmca-progress", daemon=True)

    def __enter__(self) -> Self:
        if self._thread is not None:
            self._token = _steps.set(self._steps)
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed.set()
        if self._thread is not None:
            _steps.reset(self._token)
            self._thread.join()

    def set_status(self, stage: str, fraction: float | None = None) -> None:
        """Set the stage and the fraction of it that is done, which is None if that is unknown."""
        self._status = stage, fraction

    def count_pass(self) -> None:
        self._pass_count += 1

    def _format_line(self, max_length: int) -> str:
        stage, fraction = self._status
        prefix = f"[{timedelta(seconds=int(time.monotonic() - self._start_time))}] "
        suffix = "" if fraction is None else f": {fraction:.0%}"
        suffix += f" ({step})" if (step := self._format_step()) else ""
        line = prefix + stage[: max(max_length - len(prefix + suffix), 0)] + suffix
        return line[:max_length]

    def _format_step(self) -> str:
        steps = self._steps.copy()
        titles = [step.title for step in steps if step.title]
        title = titles[-1] if titles else f"pass {self._pass_count + 1}" if self._pass_count else ""
        if steps and (get_fraction := steps[-1].get_fraction):
            with suppress(Exception):  # the step may have ended, and closed its file or cluster
                return f"{title or 'tasks'}: {min(get_fraction(), 1):.0%}"
        return title

    def _wait_for_update(self, is_interactive: bool) -> bool:
        """Wait until the next multiple of the interval, and return False if closed before it."""
        elapsed = time.monotonic() - self._start_time
        interval = _EARLY_LOG_INTERVAL if elapsed < _LOG_INTERVAL else _LOG_INTERVAL
        interval = _INTERACTIVE_INTERVAL if is_interactive else interval
        return not self._is_closed.wait(interval - elapsed % interval)

    def _show(self) -> None:
        stream, width = sys.stderr, 0
        with suppress(OSError, ValueError):  # a closed stream must not end the fit
            is_interactive = stream.isatty() or "ipykernel" in sys.modules
            while self._wait_for_update(is_interactive):
                if is_interactive:
                    line = self._format_line(get_terminal_size().columns - 1)
                    # The cursor returns to the start, so that a message overwrites this line.
                    stream.write(line.ljust(width) + "\r")
                    width = len(line)
                else:
                    stream.write(self._format_line(sys.maxsize) + "\n")
                stream.flush()
            if width:
                print(" " * width, end="\r", file=stream, flush=True)
