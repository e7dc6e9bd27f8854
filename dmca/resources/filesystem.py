"""Paths and URLs, atomic and durable writes, and locks, on disks and in object stores."""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import fsspec
import locket
from fsspec.implementations.local import LocalFileSystem

from dmca._types import Location
from dmca.errors import BudgetError, InputError
from dmca.resources.memory import format_size

LOCK_FILE_NAME, PARTIAL_SUFFIX = ".lock", ".partial"

_SYNC_THREAD_COUNT = 16  # concurrent fsync calls share journal commits and network round trips
_SYNC_FLAGS = os.O_RDWR if os.name == "nt" else os.O_RDONLY  # Windows flushes only for a writer
# The file system has no locks, like Lustre without its flock option.
_LOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
# The directory is not readable, or its file system cannot flush directories.
_SYNC_UNSUPPORTED = (
    errno.EACCES,
    errno.EPERM,
    errno.EINVAL,
    errno.EOPNOTSUPP,
    errno.EROFS,
    errno.EBADF,
)


def resolve_location(location: Location) -> str:
    """Return an absolute path or a URL, which does not depend on a process's working directory.

    Raises
    ------
    InputError
        If the URL contains a password, or fsspec has no driver for its protocol.
    """
    text = os.fspath(location)
    if re.search(r"://[^/:@]*:(?!\d+/)[^@]*@", text):
        raise InputError("A URL holds credentials. Give them in the environment instead.")
    try:
        filesystem, path = fsspec.url_to_fs(text)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot reach {text}: {error}") from None
    return path if isinstance(filesystem, LocalFileSystem) else text.rstrip("/")


def is_local(url: str) -> bool:
    """Return whether a resolved location is a path on this host."""
    return "://" not in url


def get_filesystem(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system of `url` and the path in it.

    Listings are not cached, since other processes write to the same directories.
    """
    return fsspec.url_to_fs(url, use_listings_cache=False)


@contextmanager
def _open_filesystem(url: str) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    """Yield the file system and the path, and convert errors of the block to InputError."""
    try:
        yield get_filesystem(url)
    except Exception as error:  # each object store's client has its own exception classes
        raise InputError(
            f"Cannot reach {url} ({error}). Check the address and your access to it."
        ) from None


def path_exists(url: str) -> bool:
    with _open_filesystem(url) as (filesystem, path):
        return filesystem.exists(path)


def list_directory(url: str) -> list[str]:
    """Return the sorted names in a directory, or an empty list if there is no such directory."""
    with _open_filesystem(url) as (filesystem, path):
        try:
            entries = {entry.rstrip("/") for entry in filesystem.ls(path, detail=False)}
        except FileNotFoundError, NotADirectoryError:
            return []
        return sorted(entry.rsplit("/", 1)[-1] for entry in entries - {path})


def read_file(url: str) -> bytes:
    filesystem, path = get_filesystem(url)
    return filesystem.cat_file(path)


def write_file(url: str, *parts: str | bytes, durable: bool = False) -> None:
    """Replace a file atomically. With `durable`, the replacement also survives a power failure."""
    content = [part.encode() if isinstance(part, str) else part for part in parts]
    if not is_local(url):
        with _open_filesystem(url) as (filesystem, path):
            filesystem.pipe_file(path, b"".join(content))
        return
    temporary_path = Path(f"{url}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    temporary_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary_path.open("wb") as stream:
            stream.writelines(content)
        if durable:
            sync_file(temporary_path)
        temporary_path.replace(url)
        if durable:
            sync_directory(temporary_path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def move_path(source: str, target: str) -> None:
    """Rename a file or directory. In an object store, all files are copied and then deleted."""
    if is_local(source):
        os.replace(source, target)
        return
    (filesystem, source_root), target_root = get_filesystem(source), get_filesystem(target)[1]
    source_paths = filesystem.find(source_root)
    target_paths = [target_root + path.removeprefix(source_root) for path in source_paths]
    filesystem.copy(source_paths, target_paths, on_error="raise")
    remove_path(source)


def remove_path(url: str) -> None:
    """Delete a file or a directory tree, if it exists."""
    filesystem, path = fsspec.url_to_fs(url)
    filesystem.invalidate_cache()
    if filesystem.exists(path):
        with suppress(FileNotFoundError):  # a concurrent writer is deleting it too
            filesystem.rm(path, recursive=True)


def require_writable(url: str) -> None:
    """Raise InputError unless `url` is a writable directory, or one can be created there."""
    with _open_filesystem(url) as (filesystem, path):
        is_file = filesystem.isfile(path)
    if is_file:
        raise InputError(f"{url} is a file, and a directory is required. Choose another path.")
    if is_local(url):
        ancestor = _find_existing_ancestor(url)
        if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
            raise InputError(f"{ancestor} is not a writable directory. Choose another path.")
    elif match := re.search(r"[*?\[]", url):  # fsspec would move or delete the pattern's matches
        raise InputError(
            f"{url} contains {match[0]!r}, which marks a glob pattern. Choose another path."
        )


def require_disk_space(url: str, byte_count: float, job: str) -> None:
    """Raise BudgetError if the disk of a local `url` has fewer than `byte_count` bytes free."""
    if not is_local(url):
        return
    directory = _find_existing_ancestor(url)
    if (free_bytes := shutil.disk_usage(directory).free) < byte_count:
        raise BudgetError(
            f"{directory} has {format_size(free_bytes)} free, and it takes at least "
            f"{format_size(byte_count)} to {job}. Free some space, or name another directory "
            "(--scratch for temporary files)."
        )


def _find_existing_ancestor(path: str) -> Path:
    return next(each for each in (Path(path), *Path(path).parents) if each.exists())


@contextmanager
def lock_directory(url: str) -> Iterator[None]:
    """Hold an exclusive lock on a local directory. The system releases it if the process dies.

    The directory is created if necessary, and in that case removed again if it stays empty.

    Raises
    ------
    InputError
        If the directory is already locked.
    """
    if not is_local(url):
        yield
        return
    is_new = not os.path.exists(url)
    Path(url).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locket.lock_file(f"{url}/{LOCK_FILE_NAME}", timeout=0))
        except locket.LockError:
            raise InputError(
                f"Another run is writing to {url}. Wait, or choose another path."
            ) from None
        except OSError as error:
            if error.errno not in _LOCK_UNSUPPORTED:
                raise
        try:
            yield
        finally:
            with suppress(OSError):
                if is_new and os.listdir(url) == [LOCK_FILE_NAME]:
                    os.unlink(f"{url}/{LOCK_FILE_NAME}")
                    os.rmdir(url)


def sync_tree(url: str) -> None:
    """Flush a local directory, everything below it, and its ancestors to disk.

    The writes of an object store are already durable.
    """
    if not is_local(url):
        return
    directories, file_paths = list(Path(url).parents), list[Path]()
    for directory, _, file_names in Path(url).walk():
        directories.append(directory)
        file_paths += [directory / name for name in file_names]
    with ThreadPoolExecutor(_SYNC_THREAD_COUNT, thread_name_prefix="dmca-sync") as pool:
        list(pool.map(sync_file, file_paths, buffersize=4 * _SYNC_THREAD_COUNT))
        list(pool.map(sync_directory, directories))


def sync_file(path: str | Path) -> None:
    """Flush the content of a local file."""
    _sync_path(path, _SYNC_FLAGS)


def sync_directory(url: str | Path) -> None:
    """Flush the entries of a directory: files created, renamed or deleted in it."""
    if not is_local(str(url)):
        return
    try:
        _sync_path(url, os.O_RDONLY)
    except OSError as error:
        if error.errno not in _SYNC_UNSUPPORTED:
            raise


def _sync_path(path: str | Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
