"""What the commands that write a result share: output directory, cluster and memory budget."""

import argparse
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dmca.analysis.self_loops import remove_self_loops
from dmca.cli.workers import open_cluster
from dmca.driver.context import FitContext
from dmca.errors import InputError
from dmca.estimators.base import Model
from dmca.estimators.summary import count_untested, format_count
from dmca.report.content import compute_content
from dmca.report.html import render_page
from dmca.report.output_directory import REPORT_FILE, OutputDirectory, delete_containers
from dmca.report.results import Tables, build_summary, build_tables, export_result, to_json_value
from dmca.resources.filesystem import write_file
from dmca.resources.process import ResourceMonitor
from dmca.resources.progress import share_start_time
from dmca.resources.scheduler import get_active_client
from dmca.storage.matrix import Store

if TYPE_CHECKING:
    from dmca.genomics import Study

log = logging.getLogger(__name__)


@dataclass
class Job:
    """One run of a command. `memory` is the budget of this process, without its workers."""

    args: argparse.Namespace
    output: OutputDirectory
    memory: int
    monitor: ResourceMonitor

    @property
    def scratch(self) -> str | None:
        """--scratch, or for an external cluster the output directory, which it probably shares."""
        is_external = self.args.workers is None and get_active_client() is not None
        return self.args.scratch or (self.output.scratch if is_external else None)

    @property
    def resource_parameters(self) -> dict[str, Any]:
        """The parameters of an estimator that do not affect its result."""
        return {
            "memory": self.memory,
            "scratch": self.scratch,
            "checkpoint": self.output.checkpoint,
            "progress": not self.args.quiet,
        }

    def is_published(self, identity: str) -> bool:
        """Return whether --resume finds the result of `identity`, as a requeued job may."""
        summary = self.output.read_summary()
        # A checkpoint beside a result is from a run that --overwrite allowed to replace it.
        if summary is None or self.args.overwrite or self.output.has_checkpoint():
            return False
        delete_containers(self.output.store)
        if summary.get("identity") != identity:
            raise InputError(
                f"{self.output.url} holds the result of other data or parameters. Choose another "
                "--out, or give --overwrite."
            )
        log.info("%s already holds this result.", self.output.url)
        return True

    def publish_result(
        self,
        model: Model,
        store: Store,
        identity: str,
        extra_summary: Mapping[str, Any],
        extra_tables: Tables | None = None,
        study: Study | None = None,
    ) -> None:
        """Write and publish the result files. `extra_tables` may replace the model's tables."""
        summary = build_summary(model, store) | to_json_value(extra_summary)
        summary["identity"] = identity
        tables = {**build_tables(model, store), **(extra_tables or {})}
        with FitContext(store, self.memory, self.scratch, progress=not self.args.quiet) as context:
            if not model._should_keep_self_loops():
                context.store = remove_self_loops(context)
            content = compute_content(context, model, study)
            context.progress.set_status("export")
            with export_result(self.output, context, model, tables):
                page = render_page(content, summary | self.monitor.measure_usage())
                write_file(f"{self.output.staging_directory}/{REPORT_FILE}", page)
        self.output.publish(summary | self.monitor.measure_usage())
        for note in [*model.notes_, *model.tests_.get("method", {}).get("notes", [])]:
            log.info("%s", note)
        if not self.args.quiet:
            print(_format_outcome(model, store))
            print(f"The result is in {self.args.out}: open its {REPORT_FILE}")


@contextmanager
def open_job(args: argparse.Namespace) -> Iterator[Job]:
    """Acquire the output directory and open the cluster."""
    with (
        share_start_time(),
        ResourceMonitor() as monitor,
        OutputDirectory(args.out).acquire(args.overwrite, args.resume) as output,
        open_cluster(args) as memory,
    ):
        yield Job(args, output, memory, monitor)


def _format_outcome(model: Model, store: Store) -> str:
    lines = []
    for domain, sizes in model.cluster_sizes_.items():
        unassigned_count = store.sizes[domain] - sizes.sum()
        line = f"{domain}: {sizes.sum():,} nodes in {format_count(len(sizes), 'cluster')}"
        lines.append(f"{line}, and {unassigned_count:,} in none" if unassigned_count else line)
    table = model.associations()
    status = f"{table['significant'].sum()} significant" if "significant" in table else "untested"
    if untested := count_untested(model):
        status = "untested" if untested == len(table) else f"{status}, {untested} untested"
    return "\n".join([*lines, f"associations: {len(table)}, {status}"])
