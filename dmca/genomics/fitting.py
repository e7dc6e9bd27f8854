"""The parameters of MCA for a scan's link and networks."""

import numpy as np
from sklearn.base import clone

from dmca.array.factor import Factor
from dmca.clustering.block_model import build_partition, refine_partition
from dmca.clustering.labels import count_cluster_sizes, map_labels
from dmca.clustering.preprocessing import build_scaled_graph
from dmca.data.multinetwork import MultiNetwork
from dmca.driver.context import FitContext
from dmca.estimators.mca import MCA
from dmca.estimators.parameters import resolve_seed, validate_cluster_counts
from dmca.genomics.loci import initialize_locus_labels
from dmca.genomics.scanning import Scan
from dmca.resources.memory import resolve_memory_budget
from dmca.resources.scheduler import limit_threads

# The networks come from the same samples as the link. At full weight they split the largest
# modules by co-expression alone.
NETWORK_WEIGHT = 0.3


def configure_model(scan: Scan, data: MultiNetwork, template: MCA) -> MCA:
    """Return an unfitted clone of `template` whose default parameters are set for the study.

    The loci determine `n_clusters` and `init`. `memory` is the smaller of the template's and the
    unreserved part of the scan's budget.
    """
    model = clone(template).set_params(random_state=resolve_seed(template.random_state))
    available_bytes = scan.resources.available_bytes
    if model.memory is None or resolve_memory_budget(model.memory) > available_bytes:
        model.set_params(memory=available_bytes)
    if model.n_jobs is None:
        model.set_params(n_jobs=scan.resources.n_jobs)
    if model.scratch is None:
        model.set_params(scratch=scan.resources.scratch_parent)
    representatives = scan.markers.get_representatives()
    model.set_params(representatives={"snp": representatives, **(model.representatives or {})})
    if model.solver == "assign" and model.alpha == "auto":
        model.set_params(alpha=NETWORK_WEIGHT)
    if model.solver == "assign" and model.eta == "auto" and model.always_aligned is None:
        # The automatic eta requires more weight than the degrees predict, which the association of
        # a single hotspot cannot have.
        model.set_params(always_aligned="gene")
    requested_counts = validate_cluster_counts(model.n_clusters, data.sizes)
    uses_loci = model.solver == "assign" and model.init == "spectral"
    if uses_loci or (isinstance(model.init, str) and None in requested_counts.values()):
        with (
            limit_threads(model.n_jobs),
            FitContext(data.store, model.memory, model.scratch) as context,
        ):
            labels = _refine_locus_labels(context, scan, requested_counts, model.random_state)
        locus_counts = {p: int(labels[p].max()) + 1 for p in labels}
        model.set_params(n_clusters={p: k or locus_counts[p] for p, k in requested_counts.items()})
        if uses_loci and model.n_clusters == locus_counts:
            members = labels | {"snp": labels["snp"][representatives]}
            model.set_params(init={p: _relabel_by_size(labels[p], members[p]) for p in labels})
    return model


def _relabel_by_size(labels: np.ndarray, member_labels: np.ndarray) -> np.ndarray:
    """Relabel `labels` by descending cluster size in `member_labels`; -1 is unchanged."""
    order = np.argsort(-count_cluster_sizes(member_labels, labels.max() + 1), kind="stable")
    return map_labels(labels, np.argsort(order))


def _refine_locus_labels(
    context: FitContext, scan: Scan, requested_counts: dict[str, int | None], seed: int
) -> dict[str, np.ndarray]:
    """Refine the loci by sweeps, first without and then with the limits `requested_counts`."""
    marker_labels, gene_labels = initialize_locus_labels(
        scan.linked_pairs, scan.markers, scan.traits.design, scan.record["p_threshold"]
    )
    labels = {"snp": np.full(len(scan.snps), -1), "gene": gene_labels}
    labels["snp"][scan.markers.first_snps] = marker_labels
    graph = build_scaled_graph(context)
    weights = {(p, q): NETWORK_WEIGHT if p == q else 1.0 for p, q in graph.operators}
    for max_counts in (dict.fromkeys(requested_counts), requested_counts):
        factors = {p: _compress_labels(p, labels[p], max_counts[p]) for p in labels}
        partition = build_partition(context, graph, factors)
        partition = refine_partition(context, graph, partition, weights, seed=seed)[0]
        labels = {p: partition.labels[p].to_numpy() for p in labels}
    return {p: _compress_labels(p, labels[p], None).to_numpy() for p in labels}


def _compress_labels(domain: str, labels: np.ndarray, max_count: int | None) -> Factor:
    """Relabel the clusters consecutively, and merge those beyond `max_count` into the last one."""
    ranks = np.searchsorted(np.unique(labels[labels >= 0]), labels)
    if max_count is not None:
        ranks = np.minimum(ranks, max_count - 1)
    return Factor(domain, np.where(labels < 0, -1, ranks).astype(np.int32), int(ranks.max()) + 1)
