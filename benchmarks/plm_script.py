"""The script that users would write in place of `dmca fit`: pyarrow, NetworKit's PLM and `to_csv`.

python benchmarks/plm_script.py EDGES.csv OUTPUT_DIRECTORY
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networkit
import numpy as np
import pandas as pd
from pyarrow import csv
from scipy import sparse


def main() -> None:
    table, output_directory = csv.read_csv(sys.argv[1]), Path(sys.argv[2])
    with ThreadPoolExecutor() as pool:
        rows, columns = pool.map(
            lambda names: names.combine_chunks().dictionary_encode(), table.columns[:2]
        )
    row_count, node_count = len(rows.dictionary), len(rows.dictionary) + len(columns.dictionary)
    indices = rows.indices.to_numpy(), columns.indices.to_numpy() + row_count
    link = sparse.csr_array((table.column(2).to_numpy(), indices), (node_count, node_count))
    # This adds both directions, in a fraction of the time of GraphFromCoo or addEdges.
    graph = networkit.GraphFromCsr(link, directed=False, weighted=True)
    labels = np.array(networkit.community.PLM(graph).run().getPartition().getVector())
    output_directory.mkdir(exist_ok=True)
    parts = zip(table.column_names[:2], (rows, columns), np.split(labels, [row_count]), strict=True)
    for domain, names, clusters in parts:
        frame = pd.DataFrame({"node": names.dictionary.to_pandas(), "cluster": clusters})
        frame.to_csv(output_directory / f"clusters.{domain}.tsv", sep="\t", index=False)


if __name__ == "__main__":
    main()
