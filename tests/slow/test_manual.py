"""The code in the manual and the examples runs as it is printed."""

from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
RUNNER = Path(__file__).with_name("run_page.py")
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# The output that a page quotes and interprets.
EXPECTED_LINES = {
    "tutorial.md": [
        "plot: 150 nodes in 3 clusters",
        "species: 21 nodes in 3 clusters",
        "associations: 3, 3 significant",
    ]
}
STUDY_FILES = "genotype.tsv expression.tsv snp_positions.tsv gene_positions.tsv gene_sets.gmt"
# The user's files that each example takes, and the file that it writes.
EXAMPLES = {
    "annotate_anndata.py": ("counts.h5ad", "annotated.h5ad"),
    "find_communities.py": ("link.csv", "communities.png"),
    "fit_edge_list.py": ("link.csv network.csv", "report.html"),
    "fit_on_workers.py": ("data.zarr", "model.zarr"),
    "predict_new_nodes.py": ("link.csv new.csv", "model.zarr"),
    "study_eqtls.py": (STUDY_FILES, "eqtl.html"),
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page(page, run_python):
    output = run_python(RUNNER, page)
    for line in EXPECTED_LINES.get(page.name, []):
        assert line in output and line in page.read_text(encoding="utf-8")


def test_the_runner_shares_state_skips_marked_blocks_and_fails_with_a_block(tmp_path, run_python):
    page = tmp_path / "page.md"
    text = (
        "```sh\necho 20 > number\n```\n"
        "```python\nx = int(open('number').read())\n```\n"
        "<!-- not run: it would fail -->\n```sh\nfalse\n```\n"
        "```text\nfalse\n```\n"
        "1. In a list:\n   ```python\n   print(x + 22)\n   ```\n"
    )
    page.write_text(text)
    assert run_python(RUNNER, page).endswith("42\n")
    for failing in "```sh\nfalse | true\ntrue\n```\n", "```python\n1 / 0\n```\n":
        page.write_text(text + failing)
        with pytest.raises(AssertionError, match="Traceback"):
            run_python(RUNNER, page)


@pytest.mark.parametrize("data", ["generated", "files"])
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(script, data, input_directory, run_python, tmp_path):
    files, output_name = EXAMPLES[script.name]
    assert run_python(
        script, *(input_directory / name for name in files.split() if data == "files")
    )
    assert (tmp_path / output_name).exists()


def test_demo_image_is_reproducible(run_python, tmp_path):
    run_python(ROOT / "docs/images/draw_demo.py", "demo.png")
    with Image.open(tmp_path / "demo.png") as new, Image.open(ROOT / "docs/images/demo.png") as old:
        assert new.size == old.size
