"""Everything that the report computes from the data. Its size does not grow with the nodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dmca._types import DomainPair
from dmca.analysis.binning import BinnedMatrix, bin_matrix, get_signed_alignments, order_clusters
from dmca.analysis.effect_sizes import compute_mean_residuals
from dmca.analysis.markers import find_markers_with_block_sums
from dmca.analysis.network_sums import sum_networks
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.clustering.block_sums import BlockSums
from dmca.driver.context import FitContext
from dmca.estimators.base import Model
from dmca.estimators.fnmtf import FNMTF
from dmca.report.embedding_sample import EmbeddingSample, sample_embedding
from dmca.report.node_selection import MARKER_COUNT, NodeSelection, select_markers, select_nodes
from dmca.storage.matrix import Store

if TYPE_CHECKING:
    from dmca.genomics.study import Study

MAX_FIGURES_PER_TYPE = 6


@dataclass(frozen=True)
class ReportContent:
    """A fitted model with the nodes, samples and binned matrices that its report shows."""

    model: Model
    store: Store
    study: Study | None
    nodes: dict[str, NodeSelection]
    markers: pd.DataFrame
    embeddings: dict[str, EmbeddingSample]
    binned_matrices: dict[DomainPair, BinnedMatrix]
    mean_residuals: dict[DomainPair, np.ndarray]  # of the real-valued links

    @property
    def community_count(self) -> int:
        """The number of clusters that F-NMTF has matched between its two domains; 0 for MCA."""
        return min(self.model.n_clusters_.values()) if isinstance(self.model, FNMTF) else 0

    @cached_property
    def associations(self) -> pd.DataFrame:
        """The associations by significance and then strength, without empty columns."""
        table = self.model.associations() if self.study is None else self.study.associations
        if self.study is None:
            table["mean_residual"] = get_block_values(self.mean_residuals, table)
        else:  # its direction is `share_up`
            table = table.drop(columns=["n_snps", "statistic", "direction"], errors="ignore")
        table = table.dropna(axis=1, how="all") if len(table) else table
        keys = [name for name in ("significant", "strength") if name in table]
        return table.sort_values(keys, ascending=False, kind="stable", ignore_index=True)


def get_block_values(tables: Mapping[DomainPair, np.ndarray], rows: pd.DataFrame) -> np.ndarray:
    """Return the entry of `tables` for each association in `rows`, or NaN if its link has none."""
    keys = rows.iloc[:, :4].itertuples(index=False)
    values = [tables[p, q][c, d] if (p, q) in tables else np.nan for p, c, q, d in keys]
    return np.array(values, float)


def compute_content(context: FitContext, model: Model, study: Study | None) -> ReportContent:
    """Run the report's passes over `context.store`, to which `model` was fitted."""
    solution, import_factor = model.solution_, context.executor.import_factor
    context.executor.stage_name = "report"
    context.progress.set_status("report")
    leaves = solution.labels | {p: details.leaves for p, details in solution.details.items()}
    labels, leaves, confidence = (
        {domain: import_factor(factor) for domain, factor in factors.items()}
        for factors in (solution.labels, leaves, solution.confidence)
    )
    nodes = select_nodes(context, labels, leaves, confidence)
    context = sum_networks(context, solution.network_terms)
    embeddings = {
        p: sample_embedding(context, import_factor(solution.details[p].embedding), labels[p], sizes)
        for p, sizes in list(model.cluster_sizes_.items())[:MAX_FIGURES_PER_TYPE]
        if p in solution.details  # a model of format 1 has none
    }
    binned_matrices, markers = _scan_matrices(context, model, labels)
    arguments = labels, model.cluster_sizes_, model.settings_.scaling
    residuals = {
        link: compute_mean_residuals(context, link, solution.tables[link], *arguments)
        for link in model.alignments_
        if link in solution.directions
    }
    return ReportContent(
        model, context.input_store, study, nodes, markers, embeddings, binned_matrices, residuals
    )


def _scan_matrices(
    context: FitContext, model: Model, labels: Mapping[str, Factor]
) -> tuple[dict[DomainPair, BinnedMatrix], pd.DataFrame]:
    """Return the binned matrices and the markers. A link of counts is read once for both."""
    known_markers: dict[DomainPair, pd.DataFrame] = {}

    def sum_counts(operator: MatrixOperator, bins: Mapping[str, Factor]) -> BlockSums:
        markers, sums = find_markers_with_block_sums(context, operator, bins, labels, MARKER_COUNT)
        known_markers.update(markers)
        return sums

    orders = order_clusters(model.n_clusters_, get_signed_alignments(model.solution_))
    links, networks = list(model.alignments_), [(p, p) for p in context.store.networks]
    binned_matrices = {
        pair: bin_matrix(context, pair, labels, orders, sum_counts)
        for pair in links[:MAX_FIGURES_PER_TYPE] + networks[:MAX_FIGURES_PER_TYPE]
    }
    return binned_matrices, select_markers(context, labels, model.cluster_sizes_, known_markers)
