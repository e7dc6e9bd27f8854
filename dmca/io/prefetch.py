"""Reading the next batch while the current one is processed."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context


def prefetch_batches[Batch](batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield `batches`, none of which is None, while a second thread reads the next one."""
    iterator, context = iter(batches), copy_context()

    def read_batch() -> Batch | None:
        return context.run(next, iterator, None)

    with ThreadPoolExecutor(1, thread_name_prefix="dmca-read") as pool:
        future = pool.submit(read_batch)
        while (batch := future.result()) is not None:
            future = pool.submit(read_batch)
            yield batch
