"""The distinct communities of one large link, by label propagation on a sample of its rows.

Unlike an embedding, this costs no more for 200 communities than for 2. It finds only pairs of a
row and a column cluster, so its result is used only if it explains all structure of the sample.
"""
