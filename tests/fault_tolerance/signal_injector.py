"""Runs dmca commands in forked processes, and sends each a signal at an exact event.

An event is a change to the file system or the end of a pass. Forking avoids repeated imports.
Requests and responses are lines of JSON.
"""

import json
import os
import sys
import tempfile
import threading
from types import SimpleNamespace

import dmca.cli.fit
import dmca.driver.checkpoint
from dmca.array.executor import BlockExecutor
from dmca.cli import main

PASSES_PER_SAVE = 12
_FILE_SYSTEM_EVENTS = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")


class EventLog:
    def __init__(self, log, stop_at, signal):
        self._log, self._stop_at, self._signal = log, stop_at, signal
        self._lock, self._count, self.pass_count = threading.RLock(), 0, 0

    def record_event(self, description):
        with self._lock:
            os.write(self._log, f"{description}\n".encode())
            self._count += 1
            if self._count - 1 == self._stop_at:
                self.send_signal()

    def send_signal(self):
        os.kill(os.getpid(), self._signal)

    def handle_audit_event(self, event, args):
        is_write = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in _FILE_SYSTEM_EVENTS) and "__pycache__" not in str(args[0]):
            self.record_event(f"{event} {args[0]}")

    def record_pass(self):
        self.pass_count += 1
        self.record_event("pass")


def _run_command(arguments, stop_at, signal, log):
    events = EventLog(log, stop_at, signal)
    sys.addaudithook(events.handle_audit_event)
    BlockExecutor._finish_pass = events.record_pass
    # The checkpoint clock counts passes, not seconds, so that every run has the same events.
    dmca.driver.checkpoint.time = SimpleNamespace(monotonic=lambda: events.pass_count)
    dmca.driver.checkpoint.MIN_SAVE_INTERVAL = PASSES_PER_SAVE
    if isinstance(stop_at, float):
        threading.Timer(stop_at, events.send_signal).start()
    return main(arguments)


def _run_in_child(arguments, stop_at, signal):
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryFile("w+") as errors:
        if not (child := os.fork()):
            status = 1
            try:
                os.dup2(errors.fileno(), 2)
                status = _run_command(arguments, stop_at, signal, log.fileno())
            except BaseException as error:
                sys.excepthook(type(error), error, error.__traceback__)
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0), errors.seek(0)
        return status, errors.read(), log.read().splitlines()


if __name__ == "__main__":
    responses, sys.stdout = sys.stdout, open(os.devnull, "w")  # noqa: SIM115
    dmca.cli.fit._MIN_KEPT_INPUT_BYTES = 0
    main(sys.argv[1:])  # loads the libraries and the kernels
    for line in sys.stdin:
        print(json.dumps(_run_in_child(*json.loads(line))), file=responses, flush=True)
