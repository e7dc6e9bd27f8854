"""SIGINT and SIGTERM, which both stop a command with KeyboardInterrupt."""

import signal
import sys
import threading
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = signal.SIGINT, signal.SIGTERM
_RETRY_SECONDS = 0.05


@contextmanager
def handle_interrupts() -> Iterator[None]:
    """Install the signal handlers, and restore the previous ones on exit."""
    received_signals: list[int] = []
    previous_hook = sys.unraisablehook

    def raise_interrupt(signal_number: int, _: object) -> None:
        # A batch job often gets SIGTERM twice; the second must not interrupt the last checkpoint.
        if not (received_signals and signal_number == signal.SIGTERM):
            received_signals.append(signal_number)
            raise KeyboardInterrupt

    def retry_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
        """Repeat an interrupt that was raised in a finalizer, where Python discards it."""
        if received_signals and unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(_RETRY_SECONDS, interrupt_main, [received_signals.pop()]).start()
        else:
            previous_hook(unraisable)

    previous_handlers = {number: signal.signal(number, raise_interrupt) for number in _SIGNALS}
    sys.unraisablehook = retry_interrupt
    try:
        yield
    except Exception:
        if received_signals:  # some libraries convert the interrupt into another exception
            raise KeyboardInterrupt from None
        raise
    finally:
        sys.unraisablehook = previous_hook
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def ignore_interrupts() -> None:
    """Ignore both signals in a child process, which receives those sent to the process group.

    Workers must outlive them, because they hold the factors of the command's last checkpoint.
    """
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
