"""The output directory of a command: locking, staging and atomic publication of a result."""

import fnmatch
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from dmca._types import Location
from dmca.errors import DamageError, InputError
from dmca.resources.filesystem import (
    is_local,
    list_directory,
    lock_directory,
    move_path,
    path_exists,
    read_file,
    remove_path,
    require_writable,
    resolve_location,
    sync_directory,
    sync_tree,
    write_file,
)
from dmca.storage.container import delete_group

SUMMARY_FILE = "summary.json"
ASSOCIATIONS_FILE = "associations.tsv"
CLUSTERS_FILE = "clusters.{}.tsv"  # formatted with a domain
ENRICHMENT_FILE = "enrichment.tsv"
MODEL_FILE = "model.zarr"
REPORT_FILE = "report.html"
WORKBOOK_FILE = "tables.xlsx"
_RESULT_PATTERNS = (
    *(SUMMARY_FILE, ASSOCIATIONS_FILE, CLUSTERS_FILE.format("*")),
    *(MODEL_FILE, REPORT_FILE, WORKBOOK_FILE),
)

# Each run has a directory in .dmca-work, with these entries.
_RUN_PREFIX = "attempt-"
_OWNER_MARKER = "claim"  # deleted by a later run that takes over
_STAGING = "draft"  # complete once it has a summary.json
_REPLACED_FILES = "replaces.json"  # the files of the previous result that are yet to be deleted


class OutputDirectory:
    """A directory in which only files that its summary.json lists are replaced or deleted.

    A lock excludes a second run. Where there are no locks, as in an object store, a later run
    takes over by deleting the run directory of the earlier one, which then cannot publish.

    Attributes
    ----------
    url : str
        The absolute path or the URL.
    staging_directory : str
        Where this run writes its result files before `publish`.
    scratch, parts_directory : str
        Temporary directories of this run, for factors and for the parts of large tables.
    checkpoint, store : str
        Directories that outlast an interrupted run, for its checkpoint and its imported data.
    """

    def __init__(self, location: Location) -> None:
        self.url = resolve_location(location)
        self.work_directory = f"{self.url}/.dmca-work"
        self.checkpoint = f"{self.work_directory}/checkpoint"
        self.store = f"{self.work_directory}/store"
        self._run_directory = f"{self.work_directory}/{_RUN_PREFIX}{uuid.uuid4().hex[:12]}"
        self.staging_directory = f"{self._run_directory}/{_STAGING}"
        self.scratch = f"{self._run_directory}/scratch"
        self.parts_directory = f"{self._run_directory}/parts"

    @contextmanager
    def acquire(self, overwrite: bool, resume: bool) -> Iterator[Self]:
        """Lock the directory, complete any interrupted publication, and clean up on exit."""
        require_writable(self.url)
        is_new = not path_exists(self.url)
        try:
            with lock_directory(self.work_directory):
                for run_directory in self._list_run_directories():
                    self._move_staged_files(run_directory)
                self._check_contents(can_replace=overwrite or resume)
                try:
                    self._start_run(resume)
                    yield self
                except FileNotFoundError, DamageError:  # a later run may have deleted the files
                    self._check_ownership()
                    raise
                finally:
                    self._remove_temporary_files()
        finally:
            if is_new and is_local(self.url):
                with suppress(OSError):
                    os.rmdir(self.url)  # succeeds only if it is empty

    def read_summary(self, directory: str | None = None) -> dict[str, Any] | None:
        """Return the summary.json of this or another `directory`, or None if dmca wrote none."""
        if not path_exists(url := f"{directory or self.url}/{SUMMARY_FILE}"):
            return None
        with suppress(ValueError, IsADirectoryError):
            summary = json.loads(read_file(url))
            if isinstance(summary, dict) and {"files", "versions", "n_clusters"} <= set(summary):
                return summary
        return None

    def has_checkpoint(self) -> bool:
        return _has_complete_container(self.checkpoint)

    def publish(self, summary: dict[str, Any], is_update: bool = False) -> None:
        """Move the staged files into the directory, and then `summary` as summary.json.

        The previous result, the checkpoint and the imported store are deleted. If `is_update`,
        they are kept instead, and the staged files are added to the previous result.
        """
        self._check_ownership()
        staged_names = list_directory(self.staging_directory)
        self._reject_unlisted_files(set(staged_names) & set(list_directory(self.url)))
        sync_tree(self.staging_directory)
        if is_update:
            staged_names = sorted({*staged_names, *summary["files"]})
        else:
            replaced = json.dumps(self._list_result_files())
            write_file(f"{self._run_directory}/{_REPLACED_FILES}", replaced, durable=True)
        summary = summary | {"files": staged_names}
        text = json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False)
        write_file(f"{self.staging_directory}/{SUMMARY_FILE}", f"{text}\n", durable=True)
        self._move_staged_files(self._run_directory)

    def _check_ownership(self) -> None:
        """Raise InputError if a later run has deleted this run's directory."""
        if not path_exists(f"{self._run_directory}/{_OWNER_MARKER}"):
            # If the later run has ended, any checkpoint was written by this one.
            if set(self._list_run_directories()) <= {self._run_directory}:
                delete_containers(self.checkpoint)
            raise self._make_takeover_error() from None

    def _make_takeover_error(self) -> InputError:
        return InputError(f"Another run has taken over {self.url}. Choose another --out.")

    def _move_staged_files(self, run_directory: str) -> None:
        """Publish a run's staged files if they are complete. Idempotent after a crash anywhere."""
        staging, replaced_url = f"{run_directory}/{_STAGING}", f"{run_directory}/{_REPLACED_FILES}"
        if (summary := self.read_summary(staging)) is None:
            return
        if path_exists(replaced_url):
            for name in json.loads(read_file(replaced_url)):
                remove_path(f"{self.url}/{name}")
            sync_directory(self.url)
            delete_containers(self.checkpoint)
            delete_containers(self.store)
            remove_path(replaced_url)
            sync_directory(run_directory)  # a replay of the list would delete the new files
        for names in summary["files"], [SUMMARY_FILE]:
            try:
                for name in names:
                    if path_exists(f"{staging}/{name}"):
                        move_path(f"{staging}/{name}", f"{self.url}/{name}")
            except FileNotFoundError:  # another run is moving the same files
                raise self._make_takeover_error() from None
            sync_directory(self.url)

    def _check_contents(self, can_replace: bool) -> None:
        names = list_directory(self.url)
        self._reject_unlisted_files(
            name for pattern in _RESULT_PATTERNS for name in fnmatch.filter(names, pattern)
        )
        if can_replace:
            return
        if self.has_checkpoint():
            raise InputError(
                f"{self.url} holds an unfinished run. Continue it with --resume, or restart with "
                "--overwrite."
            )
        if self.read_summary() is not None:
            raise InputError(
                f"{self.url} already holds a result. Choose another --out, or give --overwrite."
            )

    def _start_run(self, resume: bool) -> None:
        for run_directory in self._list_run_directories():
            remove_path(f"{run_directory}/{_OWNER_MARKER}")
            remove_path(run_directory)
        if not resume:
            delete_containers(self.checkpoint)
        write_file(f"{self._run_directory}/{_OWNER_MARKER}")

    def _reject_unlisted_files(self, names: Iterable[str]) -> None:
        if unlisted := set(names) - set(self._list_result_files()):
            raise InputError(
                f"{self.url}/{min(unlisted)} is not part of a dmca result, and would be replaced. "
                "Choose another --out, or move it."
            )

    def _list_result_files(self) -> list[str]:
        """Return the result's files, summary.json first: its deletion invalidates the others."""
        if (summary := self.read_summary()) is None:
            return []
        existing = list_directory(self.url)
        return [name for name in (SUMMARY_FILE, *summary["files"]) if name in existing]

    def _list_run_directories(self) -> list[str]:
        names = list_directory(self.work_directory)
        return [f"{self.work_directory}/{name}" for name in names if name.startswith(_RUN_PREFIX)]

    def _remove_temporary_files(self) -> None:
        """Keep only what a later run can use: complete staged files, a checkpoint or a store."""
        if self.read_summary(self.staging_directory) is not None:
            return
        remove_path(self._run_directory)
        is_resumable = self.has_checkpoint() or _has_complete_container(self.store)
        if not (is_resumable or self._list_run_directories()):
            remove_path(self.work_directory)


def delete_containers(directory: str) -> None:
    """Delete `directory`, invalidating each zarr container in it before its data is deleted."""
    for name in list_directory(directory):
        delete_group(f"{directory}/{name}")
    remove_path(directory)


def _has_complete_container(directory: str) -> bool:
    return any(path_exists(f"{directory}/{name}/zarr.json") for name in list_directory(directory))
