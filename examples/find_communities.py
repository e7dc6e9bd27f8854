"""Find the communities of a two-mode network, and draw them in communities.png.

Usage: python find_communities.py [LINK]
"""

import sys

import dmca

if len(sys.argv) > 1:
    data = dmca.MultiNetwork({("row", "column"): sys.argv[1]})
else:
    data = dmca.datasets.bipartite_modules(p_in=0.7).build()

model = dmca.FNMTF().fit(data)
print(f"{model.n_clusters_['row']} communities, modularity {model.modularity_:.3f}")
print(model.to_frame("row").groupby("cluster").node.agg(list))
dmca.plot.link(model, data).figure.savefig("communities.png")
