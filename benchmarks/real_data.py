"""Real data sets, read from directories that the user names into scipy matrices.

They are read with pandas alone, so that the peers' input does not depend on dmca's readers.
"""

import csv
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

LABELLED_SETS = [
    *("cora", "wiki", "blogcatalog", "acm", "cstr", "classic3"),
    *("ng20", "pbmc68k_reduced", "re1", "tr12", "la1"),
]
DBLP_AREAS = ["DB", "DM", "AI", "IR"]
DBLP_LINK = ("author", "conference")


@dataclass(frozen=True)
class RealData:
    """Matrices in the order of `names`. In `labels`, -1 marks a node whose class is unknown."""

    names: dict[str, np.ndarray]
    links: dict[tuple[str, str], sparse.csr_array]
    networks: dict[str, sparse.csr_array]
    labels: dict[str, np.ndarray]

    def build(self):
        import dmca

        return dmca.MultiNetwork(links=self.links, networks=self.networks, names=self.names)


def load_set(directory: Path | str) -> RealData:
    """A directory of link.P.Q.tsv.gz, network.P.tsv.gz and labels.P.tsv, each with a header."""
    directory = Path(directory)
    links = {
        tuple(path.name.split(".")[1:3]): _read_table(path)
        for path in _list_files(directory, "link")
    }
    networks = {
        path.name.split(".")[1]: _read_table(path) for path in _list_files(directory, "network")
    }
    classes = {
        path.name.split(".")[1]: _read_table(path) for path in _list_files(directory, "labels")
    }
    if not links and not networks:
        raise FileNotFoundError(f"{directory} holds no link.P.Q.tsv.gz or network.P.tsv.gz")
    edge_lists = [*links.items(), *(((p, p), edges) for p, edges in networks.items())]
    seen: dict[str, set] = {}
    for domains, edges in edge_lists:
        for column, domain in enumerate(domains):
            seen.setdefault(domain, set()).update(edges[column].unique())
    nodes = {domain: pd.Index(sorted(names)) for domain, names in seen.items()}
    directed = {p: _build_matrix(edges, nodes[p], nodes[p]) for p, edges in networks.items()}
    return RealData(
        {domain: index.to_numpy(object) for domain, index in nodes.items()},
        {(p, q): _build_matrix(edges, nodes[p], nodes[q]) for (p, q), edges in links.items()},
        {p: matrix.maximum(matrix.T) for p, matrix in directed.items()},
        {p: _encode_classes(table, nodes[p]) for p, table in classes.items()},
    )


def load_dblp(directory: Path | str) -> RealData:
    """The 4,057 labelled authors and 20 conferences of DBLP four-area, as the MCA paper has them.

    The link and the authors' network count papers. The conferences' network is the cosine of
    their counts of title terms. Classes are numbered as in DBLP_AREAS.
    """

    def read_columns(name: str, columns: int = 2) -> pd.DataFrame:
        return _read_table(Path(directory, f"{name}.txt"), skiprows=0, usecols=range(columns))

    authors, conferences = read_columns("author_label"), read_columns("conf_label", 3)
    venues, terms = read_columns("paper_conf"), read_columns("paper_term")
    papers = pd.Index(venues[0])
    wrote = _build_matrix(read_columns("paper_author"), papers, pd.Index(authors[0]))
    appeared = _build_matrix(venues, papers, pd.Index(conferences[0]))
    topics = appeared.T @ _build_matrix(terms, papers, pd.Index(terms[1].unique()))
    topics = sparse.diags_array(topics.power(2).sum(axis=1) ** -0.5) @ topics
    titles = conferences[2].str.strip().to_numpy(object)
    return RealData(
        {"author": authors[0].to_numpy(object), "conference": titles},
        {DBLP_LINK: (wrote.T @ appeared).tocsr()},
        {
            "author": _drop_diagonal(wrote.T @ wrote),
            "conference": _drop_diagonal(topics @ topics.T),
        },
        {"author": authors[1].to_numpy(int), "conference": conferences[1].to_numpy(int)},
    )


def load_movielens(directory: Path | str) -> RealData:
    """MovieLens-100k's u.data, with a weight of 1 for each rating."""
    edges = _read_table(Path(directory, "u.data"), skiprows=0, usecols=[0, 1], comment="#")
    users, movies = pd.Index(edges[0].unique()), pd.Index(edges[1].unique())
    names = {"user": users.to_numpy(object), "movie": movies.to_numpy(object)}
    return RealData(names, {("user", "movie"): _build_matrix(edges, users, movies)}, {}, {})


def shuffle_entries(matrix: sparse.csr_array, fraction: float, seed: int) -> sparse.csr_array:
    """Pick a fraction of all cells, zeros included, and permute their values."""
    rng = np.random.default_rng(seed)
    cells = matrix.toarray().ravel()
    picked = rng.choice(cells.size, round(fraction * cells.size), replace=False)
    cells[picked] = cells[rng.permutation(picked)]
    return sparse.csr_array(cells.reshape(matrix.shape))


def with_shuffled_links(data: RealData, fraction: float, seed: int) -> RealData:
    links = {link: shuffle_entries(matrix, fraction, seed) for link, matrix in data.links.items()}
    return replace(data, links=links)


def _list_files(directory: Path, kind: str) -> list[Path]:
    return sorted(directory.glob(f"{kind}.*.tsv*"))


def _read_table(path: Path, skiprows: int = 1, **options) -> pd.DataFrame:
    return pd.read_csv(
        path,
        sep="\t",
        header=None,
        skiprows=skiprows,
        dtype={0: str, 1: str},
        na_filter=False,
        quoting=csv.QUOTE_NONE,
        encoding_errors="replace",  # DBLP's names of authors, which are not used, are Latin-1
        **options,
    )


def _build_matrix(edges: pd.DataFrame, rows: pd.Index, columns: pd.Index) -> sparse.csr_array:
    """The edges between the given nodes; others are left out."""
    ends = np.array([rows.get_indexer(edges[0]), columns.get_indexer(edges[1])], np.int32)
    weights = edges[2].to_numpy(np.float32) if 2 in edges else np.ones(len(edges), np.float32)
    known = (ends >= 0).all(axis=0)
    return sparse.csr_array((weights[known], tuple(ends[:, known])), (len(rows), len(columns)))


def _encode_classes(table: pd.DataFrame, nodes: pd.Index) -> np.ndarray:
    codes = pd.Series(pd.factorize(table[1], sort=True)[0], table[0])
    return codes.reindex(nodes, fill_value=-1).to_numpy()


def _drop_diagonal(matrix: sparse.sparray) -> sparse.csr_array:
    upper = sparse.triu(matrix, 1, format="csr")
    return upper + upper.T
