"""Cluster both domains of a link, test the associations, and write report.html.

Usage: python fit_edge_list.py [LINK [NETWORK_OF_ITS_ROWS]]
"""

import sys

import dmca

if len(sys.argv) > 1:
    networks = {"row": sys.argv[2]} if len(sys.argv) > 2 else None
    data = dmca.MultiNetwork({("row", "column"): sys.argv[1]}, networks)
else:
    data = dmca.datasets.planted(networks=["row"]).build()

model = dmca.MCA().fit(data)
print(model.n_clusters_)
print(model.test_associations(data))
dmca.write_report("report.html", model, data)
