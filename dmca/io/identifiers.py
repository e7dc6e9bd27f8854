"""Matching of sample, SNP and gene identifiers that two files spell differently."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dmca.io.matrices import TEXT, strip_version_suffixes

type Ids = Sequence[str] | np.ndarray
type Synonyms = Iterable[Iterable[str]]  # groups of ids for one entity


def match_names(names: Ids, known: Ids, *synonyms: Synonyms, id_map: Synonyms = ()) -> np.ndarray:
    """Return the index of each name in `known`, or -1.

    An equal name takes priority, then one with the same normalised spelling, then a synonym. A
    name that could refer to two known names matches neither. A known name is not shared by two
    names through a spelling or a synonym, since they are then distinct entities, as the fly genes
    dl and Dl are.

    Parameters
    ----------
    names : sequence of str
        The names to look up.
    known : sequence of str
        Unique names.
    *synonyms : iterable of iterables of str
        Groups of ids from annotation files. Each argument may refer to ids of earlier ones.
    id_map : iterable of iterables of str
        Groups of ids from the user. These may map several names to one known name.
    """
    indices = pd.Index(known, object).get_indexer(pd.Index(names, object))
    unmatched = np.flatnonzero(indices < 0)
    if not len(unmatched):
        return indices
    by_spelling: dict[str, set[int]] = defaultdict(set)
    for index, key in enumerate(_normalize_names(known)):
        by_spelling[key].add(index)
    candidates, mapped_groups = dict(by_spelling), _normalize_groups(id_map)
    for groups in (*map(_normalize_groups, synonyms), mapped_groups):
        candidates = _resolve_synonyms(groups, candidates) | candidates
    mapped_keys = set(chain.from_iterable(mapped_groups))
    inexact = []
    unmatched_names = np.asarray(names, object)[unmatched]
    for index, key in zip(unmatched.tolist(), _normalize_names(unmatched_names), strict=True):
        if len(matches := candidates.get(key, set())) == 1:
            (indices[index],) = matches
            inexact.append((index, 1 if key in by_spelling else 2, key in mapped_keys))
    return _drop_conflicts(names, indices, inexact) if inexact else indices


def format_examples(names: Iterable[str]) -> str:
    """Return the first three names, quoted, for a message."""
    return ", ".join(repr(str(name)) for name in islice(names, 3))


def _normalize_names(names: Ids) -> list[str]:
    """Remove case, Ensembl versions, and the punctuation and prefix X of R's make.names."""
    keys = strip_version_suffixes(pc.utf8_upper(pc.utf8_trim_whitespace(pa.array(names, TEXT))))
    keys = pc.replace_substring_regex(keys, r"^X(\d)", r"\1")
    return pc.replace_substring_regex(keys, "[-_ ]", ".").to_pylist()


def _normalize_groups(groups: Synonyms) -> list[list[str]]:
    groups = [list(filter(None, group)) for group in groups]
    keys = iter(_normalize_names(list(chain.from_iterable(groups))))
    return [[next(keys) for _ in group] for group in groups]


def _resolve_synonyms(
    groups: list[list[str]], candidates: dict[str, set[int]]
) -> dict[str, set[int]]:
    """Map every id of a group to the match of the group's first id that has exactly one."""
    resolved: dict[str, set[int]] = defaultdict(set)
    for keys in groups:
        match = next((candidates[key] for key in keys if len(candidates.get(key, ())) == 1), None)
        if match:
            for key in keys:
                resolved[key] |= match
    return resolved


def _drop_conflicts(
    names: Ids, indices: np.ndarray, inexact: list[tuple[int, int, bool]]
) -> np.ndarray:
    """Reset an inexact match if a different name matches the same index at least as closely.

    `inexact` lists the position in `names`, the rank (1 for spelling, 2 for synonym) and whether
    the id map contains the name. Names that differ only in their Ensembl version do not conflict.
    """
    rows, ranks, is_mapped = map(np.array, zip(*inexact, strict=True))
    unversioned = strip_version_suffixes(pa.array(names, TEXT)).to_numpy(False)
    matches = pd.DataFrame({"target": indices, "name": unversioned, "rank": 0})
    matches.loc[rows, "rank"] = ranks
    matches = matches[matches.target.duplicated(keep=False) & (indices >= 0)]
    closest = matches[matches["rank"] == matches.groupby("target")["rank"].transform("min")]
    winners = closest.drop_duplicates(["target", "name"]).drop_duplicates("target", keep=False)
    losers = matches.index[matches.name != matches.target.map(winners.set_index("target").name)]
    indices[np.intersect1d(losers, rows[~is_mapped])] = -1
    return indices
