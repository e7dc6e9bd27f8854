"""The zarr group of a store, model or checkpoint: versioned, verified and replaced atomically.

The root group names the complete generation, which is a subgroup. A writer fills a new generation
and then replaces the root's metadata file, which is atomic on a disk and in an object store.
"""

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dmca._types import Location
from dmca.errors import DamageError, InputError
from dmca.resources.filesystem import (
    LOCK_FILE_NAME,
    PARTIAL_SUFFIX,
    list_directory,
    lock_directory,
    path_exists,
    read_file,
    remove_path,
    require_writable,
    resolve_location,
    sync_tree,
)
from dmca.storage.arrays import METADATA_FILE, compute_digest, create_group, report_corruption
from dmca.version import __version__

FORMAT_VERSIONS = {"store": 2, "model": 2, "checkpoint": 2}
_GENERATION_PATTERN = re.compile(r"generation-[0-9a-f]{12}")


def is_container(location: Location) -> bool:
    """Return whether `location` holds a container, complete or not."""
    url = resolve_location(location)
    return bool(_read_root(url) or _list_generations(url))


def is_complete_container(location: Location) -> bool:
    return _read_root(resolve_location(location)) is not None


def read_format_version(location: Location) -> int | None:
    """Return the format version of a complete container, or None if there is none."""
    return (_read_root(resolve_location(location)) or {}).get("format")


def open_container(location: Location, kind: str) -> tuple[str, dict[str, Any]]:
    """Return the URL of the complete generation, and the container's `content`.

    Raises
    ------
    DamageError
        If the container is incomplete or its metadata is corrupt.
    InputError
        If there is no container of this `kind`, or its format is from a later release.
    """
    url = resolve_location(location)
    root = _read_root(url)
    if root is None and _list_generations(url):
        raise DamageError(
            f"The {kind} at {url} is incomplete: writing was interrupted, or {METADATA_FILE} was "
            "deleted. Write it again."
        )
    if root is None:
        raise InputError(f"There is no dmca {kind} at {url}. Check the path.")
    if root["kind"] != kind:
        raise InputError(f"{url} is a dmca {root['kind']}, and a {kind} is needed here.")
    return f"{url}/{root['generation']}", root["content"]


def check_target(location: Location, kind: str, overwrite: bool) -> None:
    """Raise InputError unless a container of `kind` may be written at `location`.

    Other files are never replaced, and a complete container only with `overwrite`.
    """
    url = resolve_location(location)
    require_writable(url)
    names, generations, root = list_directory(url), _list_generations(url), None
    with suppress(DamageError):  # a corrupt container can be replaced
        root = _read_root(url)
    container_names = {LOCK_FILE_NAME, *generations, *([METADATA_FILE] if generations else [])}
    has_other_files = any(
        name not in container_names and not name.endswith(PARTIAL_SUFFIX) for name in names
    )
    if root["kind"] != kind if root else has_other_files:
        raise InputError(f"{url} exists and is not a dmca {kind}. Choose another path.")
    if METADATA_FILE in names and not overwrite:
        raise InputError(
            f"{url} already holds a {kind}. Choose another path, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )


@contextmanager
def write_container(
    location: Location, kind: str, overwrite: bool = False, durable: bool = True
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a new generation's URL and `content` to fill, and publish both unless the block raises.

    The new generation is flushed to disk before the previous one is deleted. `durable=False`
    skips that, for temporary data. `content["format"]` may select an earlier format version.
    """
    url = resolve_location(location)
    check_target(url, kind, overwrite)
    generation, content = f"generation-{uuid.uuid4().hex[:12]}", dict[str, Any]()
    generation_url = f"{url}/{generation}"
    header = {"kind": kind, "format": FORMAT_VERSIONS[kind], "written_by": __version__}
    with lock_directory(url):
        check_target(url, kind, overwrite)  # another writer may just have finished
        with suppress(DamageError):
            _delete_other_generations(url, (_read_root(url) or {}).get("generation"))
        try:
            create_group(generation_url)
            with _detect_concurrent_writer(url, generation):
                yield generation_url, content
                if durable:
                    sync_tree(generation_url)
        except BaseException:
            with suppress(OSError):  # the next writer deletes what remains
                remove_path(generation_url)
            raise
        header["format"] = content.pop("format", header["format"])
        body = {"generation": generation, "content": content, "digest": compute_digest(content)}
        create_group(url, {"dmca": header | body}, durable)
        _delete_other_generations(url, generation)


def delete_group(url: str) -> None:
    """Delete a zarr group, metadata first, so that an interruption leaves no valid group."""
    remove_path(f"{url}/{METADATA_FILE}")
    remove_path(url)


def _read_root(url: str) -> dict[str, Any] | None:
    """Return the verified `dmca` attribute of the root group, or None if there is none."""
    if not path_exists(f"{url}/{METADATA_FILE}"):
        return None
    with report_corruption(METADATA_FILE, url):
        group = dict(json.loads(read_file(f"{url}/{METADATA_FILE}")))
        root = dict(group.get("attributes") or {}).get("dmca")
        if root is None:
            return None
        if root["format"] > (supported_format := FORMAT_VERSIONS[root["kind"]]):
            raise InputError(
                f"{url} has format {root['format']}, from dmca {root['written_by']}. This is dmca "
                f"{__version__}, which reads formats up to {supported_format}: upgrade it."
            )
        if root["digest"] != compute_digest(root["content"]):
            raise ValueError("it was altered")
        if not _GENERATION_PATTERN.fullmatch(root["generation"]):
            raise ValueError("it names no generation")
        return root


def _list_generations(url: str) -> list[str]:
    return [name for name in list_directory(url) if _GENERATION_PATTERN.fullmatch(name)]


def _delete_other_generations(url: str, generation: str | None) -> None:
    for name in _list_generations(url):
        if name != generation:
            delete_group(f"{url}/{name}")


@contextmanager
def _detect_concurrent_writer(url: str, generation: str) -> Iterator[None]:
    """Raise InputError if a later writer deletes `generation`, as it can without file locks."""

    def check_generation() -> None:
        if not path_exists(f"{url}/{generation}/{METADATA_FILE}"):
            raise InputError(
                f"Another run wrote to {url} meanwhile. Choose another path."
            ) from None

    try:
        yield
    except FileNotFoundError, DamageError:
        check_generation()
        raise
    check_generation()
