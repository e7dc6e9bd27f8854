"""Edge list formats of programs and databases, recognised by their headers."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from dmca.errors import InputError
from dmca.io import vocabulary
from dmca.io.association_results import derive_trait_names
from dmca.io.edge_columns import EdgeColumns, find_column, find_weight_column
from dmca.io.preview import TablePreview


@dataclass(frozen=True)
class Format:
    """The column names of a format. A file has the format if its header contains all of them."""

    kind: str
    first: str  # in association results, the variant
    second: str | None  # None if the trait is only in the file name
    weight: str | None = None
    p_value: str | None = None
    other_columns: tuple[str, ...] = ()
    is_log_p: bool = False  # the p-value column contains -log10 p
    is_unordered: bool = False  # the two directions are separate records of one edge

    @property
    def required_columns(self) -> list[str]:
        names = self.first, self.second, self.weight, self.p_value, *self.other_columns
        return [name for name in names if name]


_SYMBOL = "Official Symbol Interactor"
FORMATS = (
    Format("MatrixEQTL results", "SNP", "gene", p_value="p-value"),
    Format("MatrixEQTL results", "snps", "gene", p_value="pvalue", other_columns=("statistic",)),
    Format("GTEx results", "variant_id", "gene_id", p_value="pval_nominal"),
    Format("tensorQTL or GTEx results", "variant_id", "phenotype_id", p_value="pval_nominal"),
    Format("tensorQTL trans results", "variant_id", "phenotype_id", p_value="pval"),
    Format("PLINK 1 results", "SNP", None, p_value="P", other_columns=("CHR", "BP")),
    Format("PLINK 2 results", "ID", None, p_value="P", other_columns=("#CHROM",)),
    Format(
        "PLINK 2 results", "ID", None, p_value="LOG10_P", other_columns=("#CHROM",), is_log_p=True
    ),
    Format(
        "PLINK 2 results",
        "ID",
        None,
        p_value="NEG_LOG10_P",
        other_columns=("#CHROM",),
        is_log_p=True,
    ),
    Format("PLINK 1 linkage disequilibrium", "SNP_A", "SNP_B", "R2"),
    Format("STRING links", "protein1", "protein2", "combined_score"),
    Format("BioGRID interactions", f"{_SYMBOL} A", f"{_SYMBOL} B", is_unordered=True),
)
_LOCUS_COLUMNS = (("#CHROM", "POS", "REF", "ALT"), ("#CHROM", "POS"), ("CHR", "BP"), ("CHR", "POS"))


def match_known_format(preview: TablePreview, traits: Mapping[str, str]) -> EdgeColumns | None:
    """Return the columns of a known format, overridden by the file's options, or None.

    `traits` maps the path of each PLINK result file to its trait.
    """
    file = preview.file
    if file.format or file.header is False:
        return None
    columns = _match_konect(preview) or _match_header(preview, traits)
    if columns is None:
        return None
    if file.nodes:
        first, second = (
            find_column(preview, name, columns.has_header, "nodes") for name in file.nodes
        )
        columns = replace(columns, nodes=(first, second), is_swapped=False)
    if file.weight is not None:
        columns = replace(columns, weight=find_weight_column(preview, columns.has_header))
    return columns


def _normalize_column_name(name: str) -> str:
    """Drop case and punctuation, which R rewrites: p-value becomes p.value, and #CHROM X.CHROM."""
    return re.sub(r"^x\.|[\W_]", "", name.casefold())


def _match_header(preview: TablePreview, traits: Mapping[str, str]) -> EdgeColumns | None:
    indices = {_normalize_column_name(name): index for index, name in enumerate(preview.first_row)}

    def find_index(name: str | None) -> int | None:
        return indices.get(_normalize_column_name(name)) if name else None

    def find_indices(names: Iterable[str]) -> tuple[int, ...]:
        """Return the index of every name, or () if the header lacks one."""
        keys = [_normalize_column_name(name) for name in names]
        return tuple(indices[key] for key in keys) if indices.keys() >= set(keys) else ()

    match = next((entry for entry in FORMATS if find_indices(entry.required_columns)), None)
    if match is None:
        return None
    second, test = find_index(match.second), find_index("TEST")
    has_p_values = match.p_value is not None
    genes_first = vocabulary.are_swapped(preview.domains, vocabulary.VARIANTS, vocabulary.GENES)
    return EdgeColumns(
        has_header=True,
        nodes=(
            indices[_normalize_column_name(match.first)],
            _find_trait(preview, traits) if second is None else second,
        ),
        weight=find_index(match.weight or match.p_value),
        kind=match.kind,
        p_value=find_index(match.p_value),
        is_log_p=match.is_log_p,
        row_filter=_select_variant_test(preview, test)
        if second is None and test is not None
        else None,
        locus=next(filter(None, map(find_indices, _LOCUS_COLUMNS)), ()) if has_p_values else (),
        is_swapped=genes_first and has_p_values,
        is_unordered=match.is_unordered and preview.domains[0] == preview.domains[1],
    )


def _select_variant_test(preview: TablePreview, column: int) -> tuple[int, str]:
    """Select ADD, or else the first test. PLINK writes a further row for each covariate."""
    tests = preview.columns[column]
    return column, "ADD" if "ADD" in tests else tests[0]


def _find_trait(preview: TablePreview, traits: Mapping[str, str]) -> int | str:
    """Return the index of a trait column, as in concatenated files, or else the file's trait."""
    columns = (index for index, key in enumerate(preview.keys) if key in vocabulary.GENES)
    path = preview.source.display_name
    return next(columns, traits.get(path) or derive_trait_names([path])[path])


def _match_konect(preview: TablePreview) -> EdgeColumns | None:
    """Recognise KONECT by the graph type in its first line. Column 3 is the weight."""
    graph_type = re.match(r"% *(bip|sym|asym)\b", "".join(preview.source.comments[:1]))
    if graph_type is None or len(preview.used_columns) < 2:
        return None
    if graph_type[1] == "bip" and preview.domains[0] == preview.domains[1]:
        raise InputError(
            f"{preview.source.display_name} is a bipartite KONECT file: the same number means "
            "different nodes in its two columns. Give it as a link between two domains."
        )
    weight = 2 if len(preview.used_columns) > 2 else None
    unordered = graph_type[1] == "sym" and preview.domains[0] == preview.domains[1]
    return EdgeColumns(False, (0, 1), weight, "a KONECT edge list", is_unordered=unordered)
