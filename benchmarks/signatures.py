"""Rewrite the list of the kernels that the first command after an install compiles in advance.

python -m benchmarks.signatures
"""

import os
import tempfile
from unittest.mock import patch


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["NUMBA_CACHE_DIR"] = f"{directory}/cache"  # read when numba is imported
        fit_lines, later_lines = record_demo(f"{directory}/result")
    from dmca.kernels.precompile import SIGNATURES_PATH

    # The command compiles the fit's first kernels itself, while the other process does its last.
    SIGNATURES_PATH.write_text("".join([*fit_lines[::-1], *later_lines]))


def record_demo(output_directory: str) -> tuple[list[str], list[str]]:
    """Return the lines of the kernels that the demo compiles before its test, and from then on."""
    from numba.core import event

    from dmca.cli import main as run_command
    from dmca.estimators.base import Model

    test_associations, fit_event_counts = Model.test_associations, []

    def record_test(model: Model, data: object) -> object:
        fit_event_counts.append(len(recorder.buffer))
        return test_associations(model, data)

    with (
        event.install_recorder("numba:compile") as recorder,
        patch.object(Model, "test_associations", record_test),
    ):
        run_command(["demo", "--out", output_directory, "--quiet"])
    events, [count] = [each for _, each in recorder.buffer], fit_event_counts
    return format_lines(events[:count]), format_lines(events[count:])


def format_lines(events: list) -> list[str]:
    lines = []
    for each in events:
        kernel = each.data["dispatcher"]
        package, _, module = kernel.py_func.__module__.rpartition(".")
        if each.is_end and package == "dmca.kernels" and kernel.stats.cache_path:
            lines.append(f"{module}:{kernel.__name__} {tuple(each.data['args'])!r}\n")
    return lines


if __name__ == "__main__":
    main()
