"""The time to write and to use the report of a large result, in Chromium or Firefox.

python -m benchmarks.report DIRECTORY [--nodes 1000000] [--browser chromium]

Run it from a checkout with the dev extra. The result is kept in DIRECTORY for further runs.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

import dmca
from benchmarks.harness import format_table, measure_time
from dmca.report.results import build_tables
from dmca.report.tsv import write_tsv
from tests.browser.page import ReportPage, start_browser

MEMBERS = "[data-section=members]"


def write_result(directory: Path, node_count: int) -> None:
    truth = dmca.datasets.planted({"cell": node_count, "gene": 2000}, 16, degree=12, noise=0.1)
    truth.names["cell"] = [f"cell{index:08}" for index in range(node_count)]
    data = truth.build()
    model = dmca.MCA(16).fit(data)
    for name, frames in build_tables(model, data.store).items():
        write_tsv(f"{directory}/{name}", frames)
    for _ in range(2):  # the first call loads kernels
        timing = measure_time(dmca.write_report, directory / "report.html", model, data)
    print(f"write_report: {timing.seconds:.2f} s, {timing.cpu_seconds:.2f} s of CPU")


def sum_browser_cpu_seconds() -> float:
    seconds = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])  # with its finished children
    return seconds


def measure_jobs(page: ReportPage, directory: Path) -> Iterator[tuple[str, float, float]]:
    """Yield each job's seconds and the browser's CPU seconds, and check the exported members."""

    def list_all_members() -> None:
        page.choose_file(directory / "clusters.cell.tsv")
        page.wait_until(lambda: not page.find_elements(f"{MEMBERS} .notice"))

    jobs = {
        "open": lambda: page.open_report(directory / "report.html"),
        "show a cluster": lambda: page.follow_link("cell cluster 0", "#clusters"),
        "check the file and list all members": list_all_members,
        "download them": lambda: page.download_table(MEMBERS),
        "search all nodes": lambda: page.search_nodes("99999"),
    }
    time.sleep(10)  # the browser finishes its own start
    for name, job in jobs.items():
        cpu_seconds = sum_browser_cpu_seconds()
        seconds = measure_time(job).seconds
        yield name, seconds, sum_browser_cpu_seconds() - cpu_seconds
    (download,) = page.download_directory.iterdir()
    expected = dmca.read_tsv(directory / "clusters.cell.tsv").query("cluster == 0").node
    assert sorted(dmca.read_tsv(download).node) == sorted(expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--browser", choices=("chromium", "firefox"), default="chromium")
    args = parser.parse_args()
    directory = args.directory.resolve()
    if not (directory / "report.html").exists():
        write_result(directory, args.nodes)
    print(f"report.html: {(directory / 'report.html').stat().st_size / 1e6:.2f} MB")
    with (
        tempfile.TemporaryDirectory() as downloads,
        start_browser(args.browser, downloads) as driver,
    ):
        rows = list(measure_jobs(ReportPage(driver, Path(downloads)), directory))
    print(format_table(["Job", "Seconds", "CPU seconds of the browser"], rows))


if __name__ == "__main__":
    main()
