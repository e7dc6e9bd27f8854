"""Private temporary directories for data that do not fit in memory."""

import os
import re
import shutil
import socket
import tempfile
import threading
import uuid
import weakref
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import locket
import psutil

from dmca._types import Location
from dmca.resources.filesystem import is_local, remove_path, resolve_location

_LOCK_FILE = ".owner.lock"
_LOCK_MARKER = ".owner"  # created after the lock is acquired, so a free lock then means an orphan
_creation_lock = threading.Lock()


class ScratchDirectory:
    """A unique directory that is created on first use and deleted with this object.

    Parameters
    ----------
    parent : path or URL, optional
        The directory in which it is created. The default is a temporary directory on disk.
    """

    def __init__(self, parent: Location | None = None) -> None:
        self.parent = resolve_location(parent or _choose_default_parent(tempfile.gettempdir()))
        self._prefix = f"dmca-scratch-{socket.gethostname()}-"
        self.url = f"{self.parent}/{self._prefix}{os.getpid()}-{uuid.uuid4().hex[:12]}"
        self._finalizer: weakref.finalize | None = None

    def allocate_url(self) -> str:
        """Return an unused location in the directory."""
        with _creation_lock:
            if self._finalizer is None:
                self._finalizer = self._create_directory()
        return f"{self.url}/{uuid.uuid4().hex}"

    def _create_directory(self) -> weakref.finalize:
        """Create the directory, and return the finalizer that deletes it."""
        if not is_local(self.url):
            finalizer = weakref.finalize(self, remove_path, self.url)
            # The object store's client needs thread pools, which shut down before atexit runs.
            threading._register_atexit(finalizer)  # type: ignore[attr-defined]
            return finalizer
        directory, cleanup = Path(self.url), ExitStack()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
        self._remove_orphans(directory.stat().st_uid)
        with suppress(OSError):  # without file locks, no other run ever deletes this directory
            cleanup.enter_context(locket.lock_file(str(directory / _LOCK_FILE)))
            (directory / _LOCK_MARKER).touch()
        return weakref.finalize(self, cleanup.close)

    def _remove_orphans(self, user_id: int) -> None:
        """Delete this user's scratch directories whose lock is free, as after a SIGKILL.

        Those of other hosts are skipped, since some network file systems keep locks per host.
        """
        for directory in Path(self.parent).glob(f"{self._prefix}*"):
            # The suffix is checked, since another host's name may begin with this one's.
            if not re.fullmatch(r"\d+-[0-9a-f]{12}", directory.name.removeprefix(self._prefix)):
                continue
            with suppress(OSError, locket.LockError):
                if directory.lstat().st_uid == user_id and (directory / _LOCK_MARKER).exists():
                    with locket.lock_file(str(directory / _LOCK_FILE), timeout=0):
                        pass
                    shutil.rmtree(directory, ignore_errors=True)


@cache
def _choose_default_parent(temporary_directory: str) -> str:
    """Return /var/tmp if /tmp is a tmpfs, whose files would take memory outside the budget."""
    if temporary_directory != "/tmp" or not os.access("/var/tmp", os.W_OK):
        return temporary_directory
    types = {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
    return "/var/tmp" if types.get("/tmp") == "tmpfs" else temporary_directory


def create_local_scratch(parent: Location | None) -> ScratchDirectory:
    """Return a scratch directory that supports appending: in `parent`, unless that is a URL."""
    return ScratchDirectory(parent if parent and is_local(resolve_location(parent)) else None)
