"""Cluster cells and genes together, and write both into annotated.h5ad.

Requires the extra anndata: in the clone, run python -m pip install ".[anndata]"

Usage: python annotate_anndata.py [COUNTS.h5ad]
"""

import sys

import anndata

import dmca

if len(sys.argv) > 1:
    adata = anndata.read_h5ad(sys.argv[1])
else:
    adata = anndata.AnnData(dmca.datasets.planted().links["row", "column"])

model = dmca.MCA().fit(dmca.MultiNetwork({("cell", "gene"): adata}))
model.annotate(adata)
print(adata.obs.dmca_cluster.value_counts(), adata.var.dmca_cluster.value_counts(), sep="\n")
adata.write_h5ad("annotated.h5ad")
