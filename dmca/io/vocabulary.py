"""Conventional names of columns and domains."""

import re
from collections.abc import Iterable

from dmca._types import DomainPair

ENDPOINT_NAMES = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("row", "column"),
    ("row", "col"),
    ("fromnode", "tonode"),
)


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


WEIGHTS = _split_words(
    "weight w value val count n freq frequency score rating strength amount quantity qty "
    "similarity visit play tfidf"
)
TIMES = _split_words("time timestamp ts date datetime year month week day")
ROW_IDS = _split_words("id index edge edgeid")
VARIANTS = _split_words("snp variant marker locus loci qtl eqtl")
GENES = _split_words("gene feature phenotype trait transcript protein peak var")
CELLS = _split_words("cell barcode sample spot obs observation")
NODES = _split_words(
    "node vertex id name label u v i j x y head tail start end origin destination user item movie "
    "film product customer author paper doc document term word token tag plant pollinator species "
    "site person event group member actor drug disease symbol"
).union(VARIANTS, GENES, CELLS, *ENDPOINT_NAMES)
TOTALS = _split_words("total sum all grandtotal")
COORDINATES = _split_words("chr chrom chromosome start end stop pos position strand length width")


def normalize_name(name: str) -> str:
    """Return `name` without letter case, punctuation, a final "id" or "name", or a plural s."""
    word = re.sub(r"[\W_]+", "", name.casefold())
    word = re.sub(r"(?<=...)(ids?|names?)$", "", word)
    return re.sub(r"(?<=..[^isu])s$", "", word)


def get_last_word(name: str) -> str:
    """Return the last word of a snake_case, dotted or camelCase name, in lower case."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)
    return words[-1].lower() if words else ""


def is_node_name(name: str, domains: Iterable[str]) -> bool:
    """Return whether a column called `name` holds nodes, also in the forms node1 and gene_a."""
    keys = {normalize_name(name), normalize_name(re.sub(r"[12ab]$", "", name.casefold()))}
    return not keys.isdisjoint(NODES) or not keys.isdisjoint(map(normalize_name, domains))


def is_identifier_name(name: str) -> bool:
    """Return whether `name` denotes identifiers, as "id" and "orderId" do."""
    return normalize_name(name) in ROW_IDS or get_last_word(name) in ("id", "ids")


def is_time_name(name: str) -> bool:
    """Return whether `name` denotes points in time, as "year" and "order_date" do."""
    return normalize_name(name) in TIMES or get_last_word(name) in (
        "timestamp",
        "date",
        "year",
        "at",
    )


def is_p_value_name(name: str) -> bool:
    """Return whether `name` denotes p-values or q-values, as "adj.P.Val" and "FDR" do."""
    return not is_log_p_name(name) and bool(
        re.search(r"(?<![a-z])[pq][\W_]?val|^[pq][\W_]?adj|fdr|^pr\W+>", name, re.I)
        or re.fullmatch(r"(adj|adjusted|nominal|raw|emp)(p|pval|pvalue)", normalize_name(name))
    )


def is_possible_p_value_name(name: str) -> bool:
    """Return whether `name` has the word p, as "p_wald" has, which may also mean probability."""
    return normalize_name(name) == "q" or (
        "p" in re.split(r"[\W_]+", name.lower()) and not is_log_p_name(name)
    )


def is_log_p_name(name: str) -> bool:
    """Return whether `name` denotes logarithms of p-values, as "-log10(P)" does."""
    return re.search(r"log(10)?(adj)?([pq](val(ue)?|adj)?|fdr)$", normalize_name(name)) is not None


def are_swapped(domains: DomainPair, first: frozenset[str], second: frozenset[str]) -> bool:
    """Return whether `domains` names a kind of node in `second` before one in `first`."""
    p, q = (normalize_name(domain) for domain in domains)
    return (p in second) + (q in first) > (p in first) + (q in second)
