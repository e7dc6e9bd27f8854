"""Converts a model of format 1 to a document of format 2.

Format 1 names the classes and fields of dmca 0.1.0. Every string here is part of that format, and
none refers to today's code.
"""

from typing import Any

import numpy as np

_METHODS = {"MCA": "mca", "FNMTF": "fnmtf"}
# Each type tag of format 1, with the entries that format 2 adds to its fields.
_RECORD_TAGS: dict[str, dict[str, str]] = {
    "dmca.estimators.saving:Fitted": {},
    "dmca.methods.problem:Solution": {},
    "dmca.methods.problem:Settings": {},
    "dmca.blocked.factor:Factor": {},
    "dmca.methods.scaling:Log": {"function": "log"},
}
_UNCHANGED_KEYS = ("n_iter", "history", "stop_reason", "chosen", "notes", "warnings")


def migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Return the document for a model's `content`. An array is a path or, if small, its values."""
    fitted = _decode_value(content["fitted"])
    solution, tests = fitted["solution"], fitted["tests"]
    parameters = _decode_value(content["parameters"])
    return {key: solution[key] for key in _UNCHANGED_KEYS} | {
        "method": _METHODS[content["estimator"]],
        # A model fitted with init=<model> was saved with that model's parameters too.
        "parameters": {name: value for name, value in parameters.items() if "__" not in name},
        "resolved_parameters": fitted["settings"],
        "domains": [
            _migrate_domain(domain, f"names-{index}", solution, tests)
            for index, domain in enumerate(content["domains"])
        ],
        "matrices": [
            _migrate_matrix(pair, solution, tests)
            for pair in solution["alignments"] | solution["tables"]
        ],
        "classifiers": [],
        "subgraph_detectors": [],
        "subgraph_classifiers": [],
        "usage": fitted["usage"],
        "data_fingerprint": fitted["data"],
        "test": {"method": tests["method"]} if tests else {},
    }


def _migrate_domain(
    domain: dict[str, Any], names_path: str, solution: dict[str, Any], tests: dict[str, Any]
) -> dict[str, Any]:
    name = domain["name"]
    groups = [group for group in ("labels", "confidence", "memberships") if solution[group]]
    arrays = {group: solution[group][name]["array"] for group in groups}
    if not domain["numbered"]:
        arrays["names"] = names_path
    if name in tests.get("stability", ()):
        arrays["stability"] = tests["stability"][name]
    cluster_count = solution["labels"][name]["clusters"]
    return {"name": name, "size": domain["size"], "n_clusters": cluster_count, "arrays": arrays}


def _migrate_matrix(
    pair: tuple[str, str], solution: dict[str, Any], tests: dict[str, Any]
) -> dict[str, Any]:
    groups = {"block_sums": solution["tables"], "alignments": solution["alignments"]}
    groups |= {group: tests.get(group, {}) for group in ("q_value", "significant")}
    return {
        "domains": list(pair),
        "weight": solution["weights"].get(pair),
        "transforms": solution["transforms"][pair],
        "arrays": {group: arrays[pair] for group, arrays in groups.items() if pair in arrays},
    }


def _decode_value(encoded: Any) -> Any:
    """Decode the JSON of format 1. A record becomes a dict, and a stored array its path."""
    match encoded:
        case list():
            return [_decode_value(item) for item in encoded]
        case {"scalar": value}:
            return value
        case {"values": values, "dtype": dtype, "shape": shape}:
            return np.array(values, dtype).reshape(shape)
        case {"array": name}:
            return name
        case {"dict": items}:
            return dict(_decode_value(items))
        case {"tuple": items}:
            return tuple(_decode_value(items))
        case {"record": tag, "fields": fields}:
            if tag not in _RECORD_TAGS:
                raise ValueError(f"the type tag {tag!r} is unknown")
            return _RECORD_TAGS[tag] | {name: _decode_value(fields[name]) for name in fields}
    return encoded
