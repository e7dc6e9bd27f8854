"""report.html: one self-contained page, whose size is bounded for any data.

The findings and the run's details are HTML. The page's script builds the tables and figures from
packed data, which costs this process little and lets the figures fit any width.
"""

from __future__ import annotations  # so that inspect.signature needs no further imports

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import jinja2

from dmca._types import Location
from dmca.errors import InputError
from dmca.estimators.base import Model
from dmca.report import descriptions
from dmca.report.content import ReportContent, compute_content
from dmca.report.enrichment import pack_terms
from dmca.report.packing import take_within
from dmca.report.page_data import build_page_data
from dmca.report.results import build_summary
from dmca.resources.filesystem import resolve_location, write_file

if TYPE_CHECKING:
    from dmca.genomics.study import Study

# With the enriched terms and the templates, the page stays under 5 MB.
_MAX_SECTION_BYTES = {
    "nodes": 1_700_000,
    "figures": 1_000_000,
    "clusters": 500_000,
    "associations": 400_000,
    "markers": 350_000,
    "peaks": 250_000,
    "static_clusters": 100_000,
    "run": 80_000,
    "findings": 50_000,
}
_SCRIPTS = (
    *("elements", "columns", "table", "data", "frame", "charts", "embedding"),
    *("overview", "cluster_view", "node_view", "hierarchy", "main"),
)


def write_report(location: Location, result: Model | Study, data: Any = None) -> None:
    """Write the report of a fitted model or of an eQTL study as one HTML file.

    Parameters
    ----------
    location : str or path-like
        A local path or an fsspec URL. An existing file is replaced.
    result : MCA, FNMTF or Study
        A fitted model, or the result of `dmca.genomics.eqtl`.
    data : MultiNetwork, path of a store, or matrix, optional
        The data to which the model was fitted. A study has its own.

    Raises
    ------
    InputError
        If `result` is a model, and `data` is None or not what it was fitted to.

    Examples
    --------
    >>> import dmca
    >>> data = dmca.datasets.planted((60, 40), 2).build()
    >>> dmca.write_report("memory://report.html", dmca.MCA(2).fit(data), data)
    """
    study = None if isinstance(result, Model) else result
    model, data = (result, data) if study is None else (study.model, study.data)
    assert isinstance(model, Model)
    if data is None:
        raise InputError(
            "data=None, but the report plots it. Call write_report(path, model, data)."
        )
    with model._open_context(data, is_fitted_data=True) as context:
        content = compute_content(context, model, study)
    summary = build_summary(model, content.store) | {"seconds": round(model.usage_["seconds"], 2)}
    write_file(resolve_location(location), render_page(content, summary))


def render_page(content: ReportContent, summary: Mapping[str, Any]) -> str:
    """Return the HTML of the report. `summary` is the content of summary.json."""
    environment = _get_environment()
    macros: Any = environment.get_template("macros.html").module
    headline, *findings = descriptions.describe_findings(content)
    members = {domain: selection.top_members for domain, selection in content.nodes.items()}
    fragments = {
        "findings": map(macros.list_item, findings),
        "run": (macros.definition(*row) for row in descriptions.iter_run_details(content, summary)),
        "static_clusters": (
            macros.cluster_item(domain, cluster, size, members[domain][cluster])
            for domain, sizes in content.model.cluster_sizes_.items()
            for cluster, size in enumerate(sizes.tolist())
        ),
    }
    largest = descriptions.select_largest_associations(content)
    enrichment = None if content.study is None else content.study.enrichment
    templates = files("dmca.report") / "templates"
    return environment.get_template("page.html").render(
        {name: take_within(parts, _MAX_SECTION_BYTES[name]) for name, parts in fragments.items()},
        headline=headline,
        largest=largest.astype(object).where(largest.notna(), None).to_dict("records"),
        members=members,
        significance=descriptions.describe_significance(content),
        is_study=content.study is not None,
        has_communities=content.community_count > 0,
        data=build_page_data(content, _MAX_SECTION_BYTES),
        terms="" if enrichment is None else pack_terms(enrichment),
        script="".join((templates / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
    )


@cache
def _get_environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("dmca.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
