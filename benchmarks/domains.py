"""The growth of a default fit's passes from 4 to 40 domains, which is from 3 to 39 links."""

import dmca
from benchmarks.harness import format_table
from dmca.datasets import planted
from dmca.metrics import nmi


def measure_fit(shape: str, domain_count: int) -> tuple[int, float]:
    """Return the passes, and the lowest NMI of any domain."""
    names = [f"domain {index}" for index in range(domain_count)]
    links = [(names[0], name) for name in names[1:]] if shape == "star" else None
    truth = planted(dict.fromkeys(names, 500), 4, links=links)
    model = dmca.MCA(progress=False).fit(truth.build())
    return model.usage_["passes"], min(nmi(truth.labels[p], model.labels_[p]) for p in names)


def main() -> None:
    rows = []
    for shape in "star", "chain":
        (few, _), (many, score) = measure_fit(shape, 4), measure_fit(shape, 40)
        rows.append([shape, few, many, many / few, score])
    print(format_table(["links", "4 domains", "40 domains", "growth", "lowest NMI of 40"], rows))


if __name__ == "__main__":
    main()
