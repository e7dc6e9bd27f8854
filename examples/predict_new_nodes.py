"""Fit once and save the model, then assign new rows to its clusters.

Usage: python predict_new_nodes.py [LINK NEW_ROWS]
"""

import sys

import dmca

if len(sys.argv) > 1:
    known, new = sys.argv[1:]
else:
    matrix = dmca.datasets.planted().links["row", "column"]
    known, new = matrix[:580], matrix[580:]

dmca.MCA().fit(known).save("model.zarr", overwrite=True)
print(dmca.load("model.zarr").predict("row", {"column": new}))
