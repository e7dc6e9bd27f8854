"""Text and HTML summaries of a fitted model."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from dmca.data.notebook import render_html_summary
from dmca.estimators.attributes import FittedModel

MIN_STABLE_JACCARD = 0.5  # a cluster with a lower `stability_` is reported as unstable


def format_model_html(
    model: FittedModel, associations: pd.DataFrame | None = None, notes: Sequence[str] = ()
) -> str:
    """Return the notebook view. `associations` replaces the model's table; `notes` are added."""
    table = model.associations() if associations is None else associations
    table = table.sort_values("strength", ascending=False, kind="stable")
    title = f"{type(model).__name__}. {format_headline(model)}"
    return render_html_summary(title, [*format_summary_lines(model), *notes], table)


def format_headline(model: FittedModel) -> str:
    """Return one sentence with the numbers of associations and of significant ones."""
    if max(model.n_clusters_.values()) == 1:
        return "Each domain is one cluster, so there are no associations to report."
    table = model.associations()
    if (total := len(table)) == 0:
        return "No pair of clusters is associated."
    prefix = f"The fit found {format_count(total, 'association')} between clusters"
    if not model.tests_:
        return f"{prefix}, which could be chance: no test was made."
    untested, significant = count_untested(model), int(table["significant"].sum())
    if untested == total:
        return f"{prefix}, which could be chance: test statistics allow no test."
    if untested:
        return f"{prefix}: {significant:,} significant, and {untested:,} without a test."
    if significant == 0:
        return f"No association is significant: the {total:,} that the fit found could be chance."
    if significant == total:
        return f"{prefix}, and {'all are' if total > 1 else 'it is'} significant."
    return f"{prefix}, of which {significant:,} {'are' if significant > 1 else 'is'} significant."


def format_summary_lines(model: FittedModel) -> list[str]:
    """Return the sentences that follow the headline: the domains, then notes and warnings."""
    lines = [" ".join(_describe_domain(model, domain)) for domain in model.n_clusters_]
    if hasattr(model, "modularity_"):
        lines.append(f"The communities have a modularity of {model.modularity_:.3f} (Barber's).")
    if model.stop_reason_ == "max_iter":
        lines.append(f"The fit did not converge in {format_count(model.n_iter_, 'iteration')}.")
    method = model.tests_.get("method", {})
    test_lines = [*method.get("warnings", []), *method.get("notes", [])]
    return [*lines, *model.notes_, *model.solution_.warnings, *test_lines]


def count_untested(model: FittedModel) -> int:
    """Return the number of associations without a q-value."""
    table = model.associations()
    return int(table["q_value"].isna().sum()) if "q_value" in table else len(table)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _describe_domain(model: FittedModel, domain: str) -> Iterator[str]:
    sizes = model.cluster_sizes_[domain]
    size_range = " to ".join(f"{size:,}" for size in dict.fromkeys((sizes.min(), sizes.max())))
    clusters = format_count(len(sizes), "cluster") + f" of {size_range}" * (len(sizes) > 1)
    origin = ", a number chosen from the data" * (model.settings_.n_clusters[domain] is None)
    yield f"{domain}: {format_count(sizes.sum(), 'node')} in {clusters}{origin}."
    if unassigned_count := len(model._names[domain]) - sizes.sum():
        yield f"{unassigned_count:,} more {'are' if unassigned_count > 1 else 'is'} in no cluster."
    stability = model.tests_.get("stability", {}).get(domain, np.empty(0))
    if unstable_count := np.count_nonzero(stability < MIN_STABLE_JACCARD):
        verb = "is" if unstable_count == 1 else "are"
        yield f"{format_count(int(unstable_count), 'cluster')} {verb} unstable in refits."
