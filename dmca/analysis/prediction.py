"""Labels for new nodes, by the rule that assigned the fitted labels.

That is the domain's classifier or, if it has none, the score of the sweeps. As in the fit, nodes in
isolated subgraphs, and nodes that the rule cannot score, are assigned by all of their edges.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse

from dmca._types import DomainPair, Location, MemorySize, NamedPair
from dmca.analysis.lazy_operator import DaskOperator, DaskOperatorSum
from dmca.analysis.network_sums import Terms, expand_named_networks
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.array.task import BlockOperand, map_nested
from dmca.clustering.block_model import Partition
from dmca.clustering.classification import (
    ScoreOperands,
    build_operands,
    build_sweep_classifier,
    score_block,
)
from dmca.clustering.labels import count_cluster_sizes
from dmca.clustering.missing import zero_missing_cells
from dmca.clustering.preprocessing import normalize_weights
from dmca.clustering.types import Classifier, Solution
from dmca.data.new_nodes import read_new_nodes
from dmca.driver.context import FitContext
from dmca.errors import InputError
from dmca.storage.build import build_store
from dmca.storage.matrix import format_matrix_name
from dmca.storage.matrix_sum import sum_matrices
from dmca.storage.names import NodeNames
from dmca.storage.sources import ArraySource, EntrySource
from dmca.storage.values import ValueRule

# A classifier's operands, the cluster of each of its scores, and whether it applies to nodes in
# isolated subgraphs (True), to the others (False) or to all (None).
type _Rule = tuple[ScoreOperands, np.ndarray, bool | None]


def predict_labels(
    solution: Solution,
    known_names: Mapping[str, NodeNames],
    domain: str,
    links: Any,
    memory: MemorySize,
    scratch: Location | None,
) -> tuple[NodeNames, np.ndarray | da.Array]:
    """Return the names and labels of new nodes of `domain`; -1 if there is no edge to a known one.

    The labels are a lazy dask array if `links` holds a dask array and otherwise only arrays.
    """
    pairs = _match_links(solution, domain, links)
    links, terms = expand_named_networks(solution, domain, links)
    known_names = {**known_names, **dict.fromkeys(terms, known_names[domain])}
    real_domains = {*terms, *(q for q, pair in pairs.items() if pair in solution.directions)}
    if (arrays := _convert_to_dask(links)) is not None:
        _validate_shapes(arrays, domain, known_names)
        labels = _predict_lazily(solution, domain, pairs, arrays, terms)
        return NodeNames.from_count(len(labels)), labels
    names, sources = read_new_nodes(domain, links, known_names, memory, scratch, real_domains)
    new_domain = f"new {domain}"
    nonempty = {q: peeked for q, source in sources.items() if (peeked := _peek_source(source))}
    if not nonempty:
        return names, np.full(len(names), -1, np.int32)
    keys = {
        q: NamedPair((new_domain, domain), q) if q in terms else (new_domain, q) for q in nonempty
    }
    sizes = {new_domain: len(names)} | {keys[q][1]: len(known_names[q]) for q in nonempty}
    store = build_store(
        {p: NodeNames.from_count(size) for p, size in sizes.items()},
        {keys[q]: source for q, source in nonempty.items()},
        {},
        memory=memory,
        scratch=scratch,
        value_rules={keys[q]: ValueRule("real") for q in nonempty if q in real_domains},
    )
    matrices = {q: store.matrices[key] for q, key in keys.items()}
    if named := [q for q in matrices if q in terms]:
        summands = [matrices.pop(q) for q in named]
        matrices[domain] = sum_matrices((new_domain, domain), summands, [terms[q] for q in named])
    operators, degrees = {}, {}
    for q, matrix in matrices.items():
        operators[pairs[q]] = MatrixOperator(matrix, solution.transforms[pairs[q]])
        ones = Factor(q, np.ones(sizes[q], np.float32))
        degrees[pairs[q]] = zero_missing_cells(operators[pairs[q]]) @ ones
    operands = _build_rules(solution, domain, pairs, operators, degrees)
    with FitContext(store, memory, scratch) as context:
        outputs = [OutputSpec("int32")]
        factor, _ = context.map_blocks(new_domain, _classify_block, *operands, outputs=outputs)
        return names, factor.to_numpy()


def _match_links(solution: Solution, domain: str, links: Any) -> dict[str, DomainPair]:
    """Return the model's matrix between `domain` and each key of `links`."""
    pairs = {pair[1 - pair.index(domain)]: pair for pair in solution.tables if domain in pair}
    if not isinstance(links, Mapping) or not links:
        example = next(iter(pairs))
        raise InputError(f"Give the new nodes' links by domain, such as {{{example!r}: rows}}.")
    for q in links:
        if q not in pairs:
            raise InputError(
                f"The model has no matrix between {domain!r} and {q!r}. Give links to "
                f"{' or '.join(map(repr, pairs))}."
            )
    return {q: pairs[q] for q in links}


def _peek_source(source: ArraySource | EntrySource) -> ArraySource | EntrySource | None:
    """Return an equivalent source, or None if `source` has no non-zero entry."""
    if isinstance(source, ArraySource):
        return source if np.nan_to_num(source.array).any() else None
    batches = iter(source.batches)
    first = next((batch for batch in batches if batch.values.any()), None)
    return None if first is None else replace(source, batches=chain([first], batches))


def _convert_to_dask(links: Mapping[str, Any]) -> dict[str, da.Array] | None:
    """Return `links` as dask arrays of known shape, if one is a dask array and all are arrays."""
    if not any(isinstance(link, da.Array) for link in links.values()):
        return None
    arrays = {}
    for q, link in links.items():
        if isinstance(link, da.Array):
            arrays[q] = link.copy().compute_chunk_sizes() if np.isnan(link.size) else link
        elif sparse.issparse(link):
            arrays[q] = da.from_array(sparse.csr_array(link), chunks=-1, asarray=False)
        elif isinstance(link, np.ndarray):
            arrays[q] = da.from_array(np.asarray(link))
        else:
            return None
    return arrays


def _validate_shapes(
    arrays: dict[str, da.Array], domain: str, known_names: Mapping[str, NodeNames]
) -> None:
    for q, array in arrays.items():
        if array.ndim != 2 or array.shape[1] != len(known_names[q]):
            raise InputError(
                f"links[{q!r}] has the shape {array.shape}. Give a row for each new node of "
                f"{domain}, and a column for each of the model's {len(known_names[q]):,} nodes of "
                f"{q}, in order."
            )
    if len(set((row_counts := {q: len(array) for q, array in arrays.items()}).values())) > 1:
        raise InputError(f"links has the row counts {row_counts}. Give each the same new nodes.")


def _predict_lazily(
    solution: Solution,
    domain: str,
    pairs: dict[str, DomainPair],
    arrays: dict[str, da.Array],
    terms: Terms,
) -> da.Array:
    """Return the labels as a dask array, with a task for each chunk of rows."""
    operators: dict[DomainPair, DaskOperator | DaskOperatorSum] = {
        pair: DaskOperator(
            arrays[q],
            solution.transforms[pair],
            format_matrix_name((domain, q)),
            pair in solution.directions,
        )
        for q, pair in pairs.items()
        if q in arrays
    }
    if terms:
        transforms = solution.transforms[domain, domain]
        operators[domain, domain] = DaskOperatorSum(
            [
                DaskOperator(arrays[q], term + transforms, f"links of {q}", is_real=True)
                for q, term in terms.items()
            ]
        )
    degrees = {pair: operator.sum_rows() for pair, operator in operators.items()}
    inputs: list[Any] = []  # alternating arrays and their axis labels, as `da.blockwise` takes them

    def replace_array(leaf: Any) -> Any:
        if not isinstance(leaf, da.Array):
            return leaf
        index = len(inputs) // 2
        inputs.extend([leaf, ("row", f"column {index}")[: leaf.ndim]])
        return BlockOperand(index)

    template = map_nested(replace_array, _build_rules(solution, domain, pairs, operators, degrees))
    if not inputs:
        return da.full(len(next(iter(arrays.values()))), -1, np.int32)
    classify = partial(_classify_chunk, template)
    return da.blockwise(classify, ["row"], *inputs, concatenate=True, meta=np.empty(0, np.int32))


def _classify_chunk(template: Any, *chunks: np.ndarray) -> np.ndarray:
    if not len(chunks[0]):
        return np.empty(0, np.int32)
    operands = map_nested(
        lambda leaf: chunks[leaf.input_index] if isinstance(leaf, BlockOperand) else leaf, template
    )
    return _classify_block(slice(0, len(chunks[0])), *operands)[0].astype(np.int32)


def _build_rules(
    solution: Solution,
    domain: str,
    pairs: dict[str, DomainPair],
    operators: Mapping[DomainPair, Any],
    degrees: Mapping[DomainPair, Any],
) -> tuple[list[_Rule], ScoreOperands | None]:
    """Return the rules in order of precedence, and the detector of isolated subgraphs.

    `pairs` holds the matrices that the caller supplied, and `operators` those with entries.
    """

    def has_terms(classifier: Classifier) -> bool:
        return any(term.pair in operators for term in classifier.terms)

    rules = [
        (build_operands(classifier, operators, degrees), classifier.clusters, is_for_isolated)
        for classifier, is_for_isolated in _list_classifiers(solution, domain)
        if has_terms(classifier)
    ]
    detector = solution.subgraph_detectors.get(domain)
    if detector and has_terms(detector) and all(t.pair in pairs.values() for t in detector.terms):
        return rules, build_operands(detector, operators, degrees)
    return rules, None


def _list_classifiers(solution: Solution, domain: str) -> list[tuple[Classifier, bool | None]]:
    labels = solution.labels[domain]
    sizes = {domain: count_cluster_sizes(labels.to_numpy(), labels.width)}
    partition = Partition(solution.labels, solution.tables, sizes)
    pairs = [pair for pair in solution.tables if domain in pair and pair not in solution.directions]
    weights = {pair: solution.weights.get(pair, 1.0) for pair in pairs}
    primary = solution.classifiers.get(domain)
    primary = primary or build_sweep_classifier(domain, partition, normalize_weights(weights))
    fallback = build_sweep_classifier(domain, partition, dict.fromkeys(weights, 1.0))
    if domain in solution.subgraph_classifiers:
        return [(primary, False), (solution.subgraph_classifiers[domain], True), (fallback, None)]
    return [(primary, False), (fallback, None)]


def _classify_block(
    nodes: slice, rules: list[_Rule], detector: ScoreOperands | None
) -> tuple[np.ndarray, None]:
    """Label each node by the first rule that applies to it and can score it."""
    labels = np.full(nodes.stop - nodes.start, -1)
    is_isolated = False if detector is None else score_block(detector)[0].argmax(axis=1) == 1
    for operands, clusters, is_for_isolated in rules:
        is_pending = (labels < 0) & (is_for_isolated is None or is_isolated == is_for_isolated)
        if is_pending.any():
            scores, has_evidence = score_block(operands)
            labels = np.where(is_pending & has_evidence, clusters[scores.argmax(axis=1)], labels)
    return labels, None
