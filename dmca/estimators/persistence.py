"""Writes and reads models in zarr. docs/reference/model-format.md specifies the format.

A *document* is the format's `content` with arrays in place of their paths. This module is the only
one that relates its keys to the package's classes.
"""

from collections.abc import Iterator
from functools import cache
from numbers import Real
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from dmca._types import DomainPair, Location
from dmca.array.factor import Factor
from dmca.clustering.preprocessing import LogTransform, ScaleTransform
from dmca.clustering.signs import PositivePart
from dmca.clustering.types import Classifier, LinearTerm, Settings, Solution
from dmca.driver.serialization import decode_json, encode_json
from dmca.estimators.details import NODE_ARRAYS, build_details, describe_details
from dmca.estimators.migration import migrate_format_1
from dmca.estimators.result import FitResult, count_stored_labels, detach_array, detach_names
from dmca.storage.arrays import (
    StoredArray,
    create_group,
    report_corruption,
    write_array,
    write_names,
)
from dmca.storage.container import open_container, read_format_version, write_container
from dmca.storage.matrix import Transform
from dmca.storage.names import NodeNames

# These have a row for each node, and can be larger than memory.
_NODE_ARRAYS = ("labels", "confidence", "memberships", "features", *NODE_ARRAYS)
# The entries of `tests_` that hold an array by link or by domain, which keep their names.
_TEST_ARRAYS = ("q_value", "significant", "stability")


class SavedModel(NamedTuple):
    method: str  # "mca" or "fnmtf"
    parameters: dict[str, Any]
    result: FitResult


def write_model(location: Location, model: SavedModel, overwrite: bool) -> None:
    document = _describe_model(model)
    with write_container(location, "model", overwrite) as (url, content):
        written: dict[int, tuple[str, Any]] = {}  # by id: an array with two uses is stored once
        for template, arrays in _iter_array_groups(document):
            for name, array in arrays.items():
                if id(array) not in written:
                    written[id(array)] = (path := template.format(name)), array
                    (write_names if name == "names" else write_array)(f"{url}/{path}", array)
                arrays[name] = written[id(array)][0]
        parents = {parent for path, _ in written.values() for parent in PurePosixPath(path).parents}
        for parent in parents - {PurePosixPath()}:
            create_group(f"{url}/{parent}")
        content.update(encode_json(document, _encode_numbers))


def read_model(location: Location, scratch: Location | None) -> SavedModel:
    """Read a model of any format. The result does not refer to `location`."""
    url, content = open_container(location, "model")

    @cache
    def read_array(path: str, has_node_rows: bool) -> Any:
        stored = StoredArray(f"{url}/{path}")
        return detach_array(stored, scratch) if has_node_rows else stored[...]

    with report_corruption("its description", url):
        if read_format_version(location) == 1:
            document = migrate_format_1(content)
        else:
            document = decode_json(content, _reject_tag)
        for _, arrays in _iter_array_groups(document):
            for name, path in arrays.items():
                if name == "names":
                    arrays[name] = detach_names(
                        NodeNames.from_array(StoredArray(f"{url}/{path}")), scratch
                    )
                elif isinstance(path, str):  # format 1 holds small arrays in its JSON
                    arrays[name] = read_array(path, name in _NODE_ARRAYS)
        return SavedModel(document["method"], document["parameters"], _build_result(document))


def _iter_array_groups(document: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each `arrays` object of a document, after the template of its arrays' paths."""
    for entry in document["domains"]:
        yield "{}/" + _get_domain_key(entry["name"]), entry["arrays"]
    for entry in document["matrices"]:
        yield "{}/" + "/".join(map(_get_domain_key, entry["domains"])), entry["arrays"]
    for name in "classifiers", "subgraph_detectors", "subgraph_classifiers":
        for entry in document[name]:
            group = f"{name}/{_get_domain_key(entry['domain'])}"
            yield group + "/{}", entry["arrays"]
            for index, term in enumerate(entry["terms"]):
                yield f"{group}/terms/{index}/{{}}", term["arrays"]


def describe_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings under the names that models and checkpoints store."""
    return {
        "n_clusters": settings.n_clusters,
        "alpha": settings.alpha,
        "network_alpha": settings.network_alpha,
        "eta": settings.eta,
        "scaling": settings.scaling,
        "init": settings.init,
        "n_init": settings.n_init,
        "max_iter": settings.max_iter,
        "tol": settings.tol,
        "seed": settings.seed,
        "resolution": settings.resolution,
    }


def _build_settings(described: dict[str, Any]) -> Settings:
    return Settings(
        n_clusters=described["n_clusters"],
        alpha=described["alpha"],
        network_alpha=described.get("network_alpha", {}),
        eta=described["eta"],
        scaling=described["scaling"],
        init=described["init"],
        n_init=described["n_init"],
        max_iter=described["max_iter"],
        tol=described["tol"],
        seed=described["seed"],
        resolution=described.get("resolution", Settings.resolution),  # format 1 has none
    )


def _get_domain_key(domain: str) -> str:
    """Return a domain's zarr key. Import has checked that its name is valid in a file name."""
    return f"domain.{domain}" if domain.startswith("__") else domain  # zarr reserves that prefix


def _describe_model(model: SavedModel) -> dict[str, Any]:
    result, solution = model.result, model.result.solution
    pairs = solution.alignments | solution.tables  # in the order of the associations
    return {
        "method": model.method,
        "parameters": model.parameters,
        "resolved_parameters": describe_settings(result.settings),
        "domains": [_describe_domain(result, domain) for domain in result.names],
        "matrices": [_describe_matrix(result, pair) for pair in pairs],
        "network_terms": {
            p: {name: list(map(_describe_transform, each)) for name, each in terms.items()}
            for p, terms in solution.network_terms.items()
        },
        "classifiers": _describe_classifiers(solution.classifiers),
        "subgraph_detectors": _describe_classifiers(solution.subgraph_detectors),
        "subgraph_classifiers": _describe_classifiers(solution.subgraph_classifiers),
        "n_iter": solution.n_iter,
        "history": solution.history,
        "stop_reason": solution.stop_reason,
        "chosen": solution.chosen,
        "notes": solution.notes,
        "warnings": solution.warnings,
        "usage": result.usage,
        "data_fingerprint": result.data_fingerprint,
        "test": {key: value for key, value in result.tests.items() if key not in _TEST_ARRAYS},
    }


def _describe_domain(result: FitResult, domain: str) -> dict[str, Any]:
    solution, names = result.solution, result.names[domain]
    factors = {
        "labels": solution.labels,
        "confidence": solution.confidence,
        "memberships": solution.memberships,
    }
    arrays = {group: by_domain[domain].array for group, by_domain in factors.items() if by_domain}
    if not names.has_default_names:
        arrays["names"] = names
    if domain in solution.details:
        arrays |= describe_details(solution.details[domain])
    return {
        "name": domain,
        "size": len(names),
        "n_clusters": solution.labels[domain].width,
        "cluster_sizes": result.cluster_sizes[domain],
        "arrays": arrays | _select_test_arrays(result, domain),
    }


def _describe_matrix(result: FitResult, pair: DomainPair) -> dict[str, Any]:
    solution = result.solution
    groups = {
        "block_sums": solution.tables,
        "alignments": solution.alignments,
        "directions": solution.directions,
    }
    arrays = {group: each[pair] for group, each in groups.items() if pair in each}
    return {
        "domains": list(pair),
        "weight": solution.weights.get(pair),
        "transforms": [_describe_transform(each) for each in solution.transforms[pair]],
        "arrays": arrays | _select_test_arrays(result, pair),
    }


def _select_test_arrays(result: FitResult, key: str | DomainPair) -> dict[str, np.ndarray]:
    tests = result.tests
    return {group: tests[group][key] for group in _TEST_ARRAYS if key in tests.get(group, ())}


def _describe_transform(transform: Transform) -> dict[str, Any]:
    if isinstance(transform, LogTransform):
        return {"function": "log", "unit": transform.unit, "background": transform.background}
    if isinstance(transform, ScaleTransform):
        return {"function": "scale", "unit": transform.unit}
    if isinstance(transform, PositivePart):
        return {"function": "positive_part", "sign": transform.sign}
    raise TypeError(f"The model format has no entry for the transform {transform!r}.")


def _build_transform(entry: dict[str, Any]) -> Transform:
    if entry["function"] == "log":
        return LogTransform(entry["unit"], entry["background"])
    if entry["function"] == "scale":
        return ScaleTransform(entry["unit"])
    if entry["function"] == "positive_part":
        return PositivePart(entry["sign"])
    raise ValueError(f"the transform {entry['function']!r} is unknown")


def _describe_classifiers(classifiers: dict[str, Classifier]) -> list[dict[str, Any]]:
    return [_describe_classifier(*item) for item in classifiers.items()]


def _build_classifiers(entries: list[dict[str, Any]]) -> dict[str, Classifier]:
    return {entry["domain"]: _build_classifier(entry) for entry in entries}


def _describe_classifier(domain: str, classifier: Classifier) -> dict[str, Any]:
    arrays = {"intercepts": classifier.intercepts, "clusters": classifier.clusters}
    if classifier.matrix is not None:
        arrays["matrix"] = classifier.matrix
    terms = [
        {
            "domains": list(term.pair),
            "feature_domain": term.features.domain,
            "n_clusters": term.features.clusters,
            "mean_degree": term.mean_degree,
            "centering": term.centering,
            "share": term.share,
            "arrays": {
                "features": term.features.array,
                "coefficients": term.coefficients,
            }
            | ({} if term.offset is None else {"offset": term.offset}),
        }
        for term in classifier.terms
    ]
    return {"domain": domain, "kind": classifier.kind, "terms": terms, "arrays": arrays}


def _build_classifier(entry: dict[str, Any]) -> Classifier:
    terms = [
        LinearTerm(
            pair=tuple(term["domains"]),
            features=Factor(term["feature_domain"], term["arrays"]["features"], term["n_clusters"]),
            coefficients=term["arrays"]["coefficients"],
            mean_degree=term["mean_degree"],
            centering=term.get("centering"),
            offset=term["arrays"].get("offset"),
            share=term.get("share"),
        )
        for term in entry["terms"]
    ]
    arrays = entry["arrays"]
    return Classifier(
        kind=entry["kind"],
        terms=terms,
        matrix=arrays.get("matrix"),
        intercepts=arrays["intercepts"],
        clusters=arrays["clusters"],
    )


def _build_result(document: dict[str, Any]) -> FitResult:
    names = {
        entry["name"]: entry["arrays"].get("names") or NodeNames.from_count(entry["size"])
        for entry in document["domains"]
    }
    tests = document["test"]
    if tests:  # a tested model without links has these entries too, empty
        tests |= {group: _get_group(document, group) for group in ("q_value", "significant")}
    if stability := _get_group(document, "stability"):
        tests["stability"] = stability
    solution, settings = _build_solution(document), _build_settings(document["resolved_parameters"])
    cluster_sizes = {
        entry["name"]: np.array(entry["cluster_sizes"], np.int64)
        if "cluster_sizes" in entry  # format 1 has none
        else count_stored_labels(solution.labels[entry["name"]])
        for entry in document["domains"]
    }
    return FitResult(
        solution,
        settings,
        names,
        cluster_sizes,
        document["usage"],
        document["data_fingerprint"],
        tests,
    )


def _get_group(document: dict[str, Any], group: str) -> dict[Any, Any]:
    """Return the arrays of one group, by domain or by pair of domains."""
    arrays = {entry["name"]: entry["arrays"] for entry in document["domains"]}
    arrays |= {tuple(entry["domains"]): entry["arrays"] for entry in document["matrices"]}
    return {key: by_group[group] for key, by_group in arrays.items() if group in by_group}


def _build_solution(document: dict[str, Any]) -> Solution:
    matrices = {tuple(entry["domains"]): entry for entry in document["matrices"]}

    def build_factors(group: str, cluster_counts: dict[str, int]) -> dict[str, Factor]:
        arrays = _get_group(document, group)
        return {p: Factor(p, rows, cluster_counts.get(p)) for p, rows in arrays.items()}

    return Solution(
        labels=build_factors("labels", {e["name"]: e["n_clusters"] for e in document["domains"]}),
        confidence=build_factors("confidence", {}),
        memberships=build_factors("memberships", {}) or None,
        details={
            entry["name"]: build_details(entry["name"], entry["arrays"], entry["n_clusters"])
            for entry in document["domains"]
            if "levels" in entry["arrays"]  # format 1 has none
        },
        tables=_get_group(document, "block_sums"),
        alignments=_get_group(document, "alignments"),
        directions=_get_group(document, "directions"),
        classifiers=_build_classifiers(document["classifiers"]),
        subgraph_detectors=_build_classifiers(document["subgraph_detectors"]),
        subgraph_classifiers=_build_classifiers(document["subgraph_classifiers"]),
        transforms={
            pair: tuple(map(_build_transform, entry["transforms"]))
            for pair, entry in matrices.items()
        },
        network_terms={
            p: {name: tuple(map(_build_transform, each)) for name, each in terms.items()}
            for p, terms in document.get("network_terms", {}).items()
        },
        weights={pair: e["weight"] for pair, e in matrices.items() if e["weight"] is not None},
        n_iter=document["n_iter"],
        history=document["history"],
        stop_reason=document["stop_reason"],
        chosen=document["chosen"],
        notes=document["notes"],
        warnings=document["warnings"],
    )


def _encode_numbers(value: Any) -> Any:
    """Convert numpy values, fractions and named tuples in parameters and evidence."""
    if isinstance(value, np.generic | np.ndarray):
        return encode_json(value.tolist(), _encode_numbers)
    if isinstance(value, Real | tuple):
        return encode_json(float(value) if isinstance(value, Real) else (*value,), _encode_numbers)
    raise TypeError(f"The model format cannot hold a value of the type {type(value).__name__}.")


def _reject_tag(tag: str, _: Any) -> Any:
    raise ValueError(f"the type tag {tag!r} is unknown")
