"""Draw the README's figure. Usage: python docs/images/draw_demo.py docs/images/demo.png"""

import io
import sys

from matplotlib.figure import Figure
from PIL import Image

import dmca

data = dmca.datasets.planted(
    {"author": 1500, "paper": 3000, "word": 1000},
    {"author": 6, "paper": 4, "word": 4},
    links=[("paper", "author"), ("paper", "word")],
    networks=["author"],
    imbalance=2,
    noise=0.3,
    skew=0.3,
).build()
model = dmca.MCA().fit(data)
model.test_associations(data)

figure = Figure((9.6, 2.9), dpi=110, layout="constrained")
before, after, graph = figure.subplots(1, 3, width_ratios=(1, 1, 1.15))
dmca.plot.link(dmca.MCA(1).fit(data), data, ax=before).set(xticks=[], yticks=[])
dmca.plot.link(model, data, ax=after)
dmca.plot.associations(model, ax=graph)
for ax, title in (before, "A link as it comes"), (after, "Sorted by cluster"):
    ax.set(title=title, xlabel="author", ylabel="paper")
    ax.images[0].set_clim(after.images[0].get_clim())
    ax.images[0].colorbar.ax.set_visible(False)
graph.set_title("Which clusters go together")

figure.savefig(stream := io.BytesIO())
Image.open(stream).convert("RGB").quantize(64, Image.Quantize.MAXCOVERAGE).save(
    sys.argv[1], optimize=True
)
