"""Checkpoints: the results of finished stages, and the states of running loops."""

import logging
import time
from typing import Any

from dmca._types import Location
from dmca.array.executor import BlockExecutor
from dmca.driver.records import Decoder, Encoder, RecordTypes
from dmca.errors import DamageError, InputError
from dmca.resources.filesystem import resolve_location
from dmca.storage.arrays import report_corruption
from dmca.storage.container import (
    check_target,
    is_complete_container,
    open_container,
    write_container,
)

log = logging.getLogger(__name__)
# A checkpoint resumes only under the version that wrote it. Increment it in a release that changes
# a solver's results, the keys or order of its stages, or the fields of a record.
SOLVER_VERSION = 5
MIN_SAVE_INTERVAL = 3.0  # seconds
_INTERVAL_PER_SAVE_TIME = 15  # the time until the next save, as a multiple of the last one's
_MAX_INLINE_BYTES = 2**16  # in an object store, an array of its own costs several requests
_RESTART_ADVICE = (
    "restart, give --overwrite in place of --resume (in Python, delete the checkpoint or "
    "name another)."
)


class CheckpointStore:
    """Holds records by the path of their stage, and saves them periodically.

    Parameters
    ----------
    location : path or URL, or None
        The checkpoint's directory. If None, no record is kept.
    identity : dict of str to str
        Hashes of the data and the parameters, which a restored checkpoint must match.
    executor : BlockExecutor
        Its scheduler writes and restores large factors.
    record_types : mapping of str to type, optional
        The dataclasses and named tuples in the records, by type tag.
    """

    def __init__(
        self,
        location: Location | None,
        identity: dict[str, str],
        executor: BlockExecutor,
        record_types: RecordTypes | None = None,
    ) -> None:
        self._url = None if location is None else resolve_location(location)
        self._identity, self._record_types = identity, record_types or {}
        self._executor = executor
        self._records: dict[str, Any] = {}
        self._is_modified = False
        self._next_save_time = time.monotonic() + MIN_SAVE_INTERVAL

    def restore(self) -> None:
        """Read the records at the location, if it holds a checkpoint of this solver version."""
        if self._url is None:
            return
        check_target(self._url, "checkpoint", overwrite=True)
        try:
            if is_complete_container(self._url):
                self._load_records(self._url)
        except DamageError as error:
            raise DamageError(
                f"The checkpoint cannot be used. {error} To {_RESTART_ADVICE}"
            ) from None

    def _load_records(self, location: str) -> None:
        url, content = open_container(location, "checkpoint")
        if content.get("solver_version") != SOLVER_VERSION:  # format 1 has none
            log.warning(
                "The checkpoint %s is from a release of dmca with another solver version. Its "
                "stages are computed again; the imported data are kept.",
                self._url,
            )
            return
        differing = [
            key for key, value in self._identity.items() if content["identity"].get(key) != value
        ]
        if differing:
            raise InputError(
                f"The checkpoint {self._url} is of a run that differs in: {', '.join(differing)}. "
                f"Run with the same data and parameters. Or, to {_RESTART_ADVICE}"
            )
        with report_corruption("its records", url):
            decoder = Decoder(url, self._record_types, self._executor.import_factor)
            self._records = decoder.decode(content["records"])
        log.info("Resuming from the checkpoint %s.", self._url)

    def get_record(self, path: str) -> Any:
        return self._records.get(path)

    def put_record(self, path: str, record: Any) -> None:
        """Add a stage's record, drop those of its nested stages, and save if a save is due."""
        if self._url is None:
            return
        kept = {key: old for key, old in self._records.items() if not key.startswith(f"{path}/")}
        self._records, self._is_modified = kept | {path: record}, True
        if time.monotonic() >= self._next_save_time:
            self.save()

    def save(self) -> None:
        if self._url is None or not self._is_modified:
            return
        start_time = time.monotonic()
        with write_container(self._url, "checkpoint", overwrite=True) as (url, content):
            scheduler = self._executor.scheduler
            encoder = Encoder(url, self._record_types, _MAX_INLINE_BYTES, scheduler)
            records = encoder.encode(self._records)
            content.update(solver_version=SOLVER_VERSION, identity=self._identity, records=records)
        now, self._is_modified = time.monotonic(), False
        self._next_save_time = now + max(
            MIN_SAVE_INTERVAL, _INTERVAL_PER_SAVE_TIME * (now - start_time)
        )
