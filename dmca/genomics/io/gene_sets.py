"""Gene sets from GMT files or from GAF annotations and an OBO ontology, and gene id maps."""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from os import PathLike
from typing import Any, TextIO, cast

from dmca.errors import DataWarning, InputError
from dmca.io.cells import MISSING_VALUES
from dmca.io.opening import open_text, translate_parse_errors
from dmca.io.raw_tables import open_table

logger = logging.getLogger(__name__)

_MIN_GAF_COLUMNS = 15  # GAF 1; later versions add two, which may be omitted when empty
_PROPAGATING_RELATIONS = ("is_a", "part_of")  # an annotation also holds for these ancestors


@dataclass(frozen=True)
class GeneSets:
    """Genes by term.

    Attributes
    ----------
    label : str
        The name of the source in messages.
    members : mapping of str to iterable of str
        The genes of each term.
    names : mapping of str to str
        The description of each term that has one.
    synonyms : iterable of iterables of str
        Groups of ids for one gene, each starting with its symbol.
    unannotated : iterable of str
        Symbols that the source lists without a term. They are not synonyms of other genes.
    """

    label: str
    members: Mapping[str, Iterable[str]]
    names: Mapping[str, str] = field(default_factory=dict)
    synonyms: Iterable[Iterable[str]] = ()
    unannotated: Iterable[str] = ()


def read_gene_sets(source: Any, ontology: str | PathLike | None = None) -> GeneSets:
    """Read a GMT or GAF file, or a mapping of terms to genes.

    With `ontology`, the path of an OBO file, a term also contains the genes of its descendants.
    """
    if isinstance(source, Mapping):
        members = {str(term): set(map(str, genes)) for term, genes in source.items()}
        source = GeneSets("the gene sets", members)
    gene_sets = source if isinstance(source, GeneSets) else _read_gene_set_file(source)
    return gene_sets if ontology is None else _propagate_annotations(gene_sets, ontology)


def read_id_map(source: Any) -> list[list[str]]:
    """Return groups of ids for one gene, from a mapping or from the rows of a table."""
    if source is None or isinstance(source, Mapping):
        return [[str(name), str(synonym)] for name, synonym in (source or {}).items()]
    table = open_table(source, "the id map")
    cells, _ = table.read_all_text()
    if cells.shape[1] < 2:
        raise InputError(f"{table.label} needs at least two columns, with one gene in each row.")
    return [[name for name in row if name.lower() not in MISSING_VALUES] for row in cells.tolist()]


def _read_gene_set_file(path: str | PathLike) -> GeneSets:
    with open_text(path) as stream:
        lines = (line.rstrip("\r\n").split("\t") for line in stream)
        rows = (row for row in lines if row[0].strip() and not row[0].startswith(("!", "#")))
        first_row = next(rows, [])
        if len(first_row) < 3:
            raise InputError(
                f"{path} is neither GMT nor GAF. A line of GMT contains a set's name, a "
                "description and its genes, separated by tabs."
            )
        is_gaf = len(first_row) >= _MIN_GAF_COLUMNS and re.match("(?i)(ncbi)?taxon", first_row[12])
        gene_sets = (_parse_gaf if is_gaf else _parse_gmt)(str(path), chain([first_row], rows))
    logger.info("%s: read as %s, %d sets", path, "GAF" if is_gaf else "GMT", len(gene_sets.members))
    return gene_sets


def _parse_gmt(label: str, rows: Iterable[list[str]]) -> GeneSets:
    members: dict[str, set[str]] = defaultdict(set)
    names = {}
    for row in rows:
        term, *cells = (cell.strip() for cell in row)
        members[term].update(filter(None, cells[1:]))
        if cells and cells[0].lower() not in ("", "na") and "://" not in cells[0]:
            names[term] = cells[0]
    return GeneSets(label, dict(members), names)


def _parse_gaf(label: str, rows: Iterable[list[str]]) -> GeneSets:
    members, synonyms = defaultdict(set), set()
    for row in rows:
        if len(row) < _MIN_GAF_COLUMNS:
            raise InputError(
                f"{label}: the line of {' '.join(row[:3])[:80]!r} has {len(row)} columns, and GAF "
                f"has at least {_MIN_GAF_COLUMNS}. The file may be truncated."
            )
        accession, symbol, qualifier, term = row[1:5]
        evidence, aliases = row[6], row[10]
        synonyms.add((symbol, accession, *aliases.split("|")))
        # NOT negates the annotation, and ND states that no data are available.
        if "NOT" not in qualifier.split("|") and evidence != "ND":
            members[term].add(symbol)
    unannotated = {ids[0] for ids in synonyms}.difference(*members.values())
    return GeneSets(label, dict(members), {}, sorted(synonyms), sorted(unannotated))


def _propagate_annotations(gene_sets: GeneSets, ontology: str | PathLike) -> GeneSets:
    """Move genes from outdated term ids to current ones, and add them to all ancestors."""
    import networkx
    import obonet

    with open_text(ontology) as stream, translate_parse_errors(ontology, "an OBO ontology"):
        graph = obonet.read_obo(cast(TextIO, stream), ignore_obsolete=False)
    obsolete = {term for term, flag in graph.nodes(data="is_obsolete") if flag == "true"}
    # Edges lead from a term to its parents, and from an outdated id to its replacements.
    successors = networkx.DiGraph()
    successors.add_nodes_from(graph)
    successors.add_edges_from(edge[:2] for edge in graph.edges if edge[2] in _PROPAGATING_RELATIONS)
    for term, attributes in graph.nodes(data=True):
        successors.add_edges_from((alias, term) for alias in attributes.get("alt_id", ()))
        successors.add_edges_from((term, new) for new in attributes.get("replaced_by", ()))
    current = set(graph) - obsolete
    members: dict[str, set[str]] = defaultdict(set)
    unknown = []
    for term, genes in gene_sets.members.items():
        reachable = networkx.descendants(successors, term) if term in successors else ()
        if not (targets := current & {term, *reachable}):
            unknown.append(term)
        for target in targets or [term]:
            members[target].update(genes)
    if unknown:
        message = (
            f"{ontology} lacks {len(unknown)} of the {len(gene_sets.members)} terms of "
            f"{gene_sets.label}, such as {unknown[:3]}, or lists them as obsolete without a "
            "replacement. Their genes are not propagated."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    names = {term: name for term, name in graph.nodes(data="name") if name}
    return replace(gene_sets, members=dict(members), names={**gene_sets.names, **names})
