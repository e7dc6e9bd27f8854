"""Access to local and remote input files, with errors that name the file."""

import codecs
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any

import fsspec
from fsspec.core import OpenFile
from fsspec.utils import infer_compression

from dmca._types import Location
from dmca.errors import InputError
from dmca.resources.filesystem import is_local, resolve_location
from dmca.resources.progress import track_step

_ENCODINGS = ["utf_8", "cp1252", "utf_16"]
_SEEKABLE_ENCODINGS = "utf-8", "utf-8-sig", "ascii", "cp1252", "iso8859-1"
_ENCODING_SAMPLE_BYTES = 2**20
_MAX_CHAOS = 0.5  # charset-normalizer's measure of implausible characters
_HTTP_QUERY = re.compile(r"^(https?://[^?#]*)[?#].*", re.IGNORECASE)

_working_directory: ContextVar[str] = ContextVar("dmca_working_directory", default="")


@contextmanager
def use_working_directory(directory: str) -> Iterator[None]:
    """Resolve relative input paths in this thread against `directory`, such as the client's."""
    token = _working_directory.set(directory)
    try:
        yield
    finally:
        _working_directory.reset(token)


def get_filesystem(path: Location) -> tuple[Any, str]:
    """Return the fsspec filesystem of `path` and the path within it.

    The listings cache is off: it never expires, and inputs change between imports.
    """
    if is_local(os.fspath(path)):
        path = os.path.join(_working_directory.get(), os.path.expanduser(path))
    return fsspec.url_to_fs(resolve_location(path), use_listings_cache=False)


def is_directory(path: Location) -> bool:
    """Return whether `path` is a directory, or a prefix in an object store."""
    filesystem, inner_path = get_filesystem(path)
    return filesystem.isdir(inner_path)


def expand_glob(path: Location) -> list[str]:
    """Return the sorted matches of a pattern with `*`, or `[path]` for any other path."""
    pattern = os.fspath(path)
    filesystem, inner_path = get_filesystem(pattern)
    if "*" not in _strip_query(pattern) or filesystem.exists(inner_path):
        return [pattern]
    matches = sorted(filesystem.glob(inner_path))
    if not matches:
        raise InputError(f"No file matches {pattern}. Check the path.")
    return matches if is_local(pattern) else [filesystem.unstrip_protocol(m) for m in matches]


def get_base_name(path: Location) -> str:
    """Return the file name without its directory, URL query and compression suffix."""
    name = _get_file_name(path)
    return name.rsplit(".", 1)[0] if _infer_compression(name) else name


def get_suffix(path: Location) -> str:
    """Return the lower-case format suffix, such as "csv" for "a.CSV.gz"; "" if there is none."""
    _, dot, suffix = get_base_name(path).lower().rpartition(".")
    return suffix if dot else ""


@contextmanager
def open_binary(path: Location) -> Iterator[IO[bytes]]:
    """Open `path` for reading bytes, decompressed according to its suffix."""
    with _open_file(path, "rb", None) as stream:
        yield stream


@contextmanager
def open_text(path: Location, encoding: str | None = None) -> Iterator[IO[str]]:
    """Open `path` for reading text with universal newlines. `encoding` is detected if None."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"encoding={encoding} is not known. Try cp1252 or utf-16.") from None
    try:
        with _open_file(path, "rt", encoding or _detect_encoding(path)) as stream:
            yield stream
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text ({error}). Save it as UTF-8, or name its "
            "encoding, as in encoding=cp1252 or encoding=utf-16. A compressed file needs its "
            "suffix, such as .gz."
        ) from None


def find_seekable_encoding(path: str, encoding: str | None) -> str | None:
    """Return the encoding of an uncompressed file whose text can start at any line feed."""
    if _infer_compression(_get_file_name(path)):
        return None
    name = codecs.lookup(encoding or _detect_encoding(path)).name
    return name if name in _SEEKABLE_ENCODINGS else None


@contextmanager
def translate_parse_errors(path: Location, format_name: str) -> Iterator[None]:
    """Convert any exception that a library raises while it parses `path` into `InputError`."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot read {path} as {format_name}: {error}. It may be damaged, or of another "
            "format."
        ) from error


def _detect_encoding(path: Location) -> str:
    """Choose among UTF-8 and the encodings of Excel by the first lines. Valid UTF-8 is UTF-8."""
    with open_binary(path) as stream:
        sample = stream.read(_ENCODING_SAMPLE_BYTES)
    if len(sample) == _ENCODING_SAMPLE_BYTES:  # it may end within a character
        sample = sample[: sample.rfind(b"\n") + 1] or sample
    if sample.isascii():
        return "utf-8-sig"
    from charset_normalizer import from_bytes

    sample += b"\0" * (len(sample) % 2)  # completes the line end of little-endian UTF-16
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    best = matches.best()
    is_utf8 = any("utf_8" in match.could_be_from_charset for match in matches)
    return "utf-8-sig" if is_utf8 or best is None or best.chaos > _MAX_CHAOS else best.encoding


def _strip_query(path: str) -> str:
    return _HTTP_QUERY.sub(r"\1", path)


def _get_file_name(path: Location) -> str:
    """Return the last path component; for a chained URL, that of its innermost file."""
    return re.split(r"[/\\]", _strip_query(os.fspath(path).split("::")[0]).rstrip("/"))[-1]


def _infer_compression(name: str) -> str | None:
    return "gzip" if name.lower().endswith(".bgz") else infer_compression(name)


@contextmanager
def _open_file(path: Location, mode: str, encoding: str | None) -> Iterator[Any]:
    filesystem, inner_path = get_filesystem(path)
    compression = _infer_compression(_get_file_name(inner_path))
    try:
        if not filesystem.isfile(inner_path):
            if filesystem.exists(inner_path):
                raise InputError(f"{path} is a directory or a pipe. Give a regular file.")
            raise InputError(f"{path}: no such file. Check the path.")
        if compression == "zip":
            _check_single_member(path, filesystem, inner_path)
        file = OpenFile(filesystem, inner_path, mode, compression, encoding)
        with (
            file as stream,
            track_step(  # the first file object is below decompression and decoding
                f"reading {_get_file_name(path)}",
                lambda: file.fobjects[0].tell() / filesystem.size(inner_path),
            ),
        ):
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        hint = "" if isinstance(error, PermissionError) else " It may be damaged or cut short."
        raise InputError(f"Cannot read {path}: {error}.{hint}") from None


def _check_single_member(path: Location, filesystem: Any, inner_path: str) -> None:
    """Reject a zip archive with several members, of which fsspec would read only the first."""
    with filesystem.open(inner_path) as stream, zipfile.ZipFile(stream) as archive:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    if len(members) != 1:
        raise InputError(
            f"{path} holds {len(members)} files or directories, such as {members[:3]}. "
            f"Unpack it, or name one as zip://NAME::{path}."
        )
