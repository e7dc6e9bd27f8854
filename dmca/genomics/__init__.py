"""eQTL studies and enrichment."""

from dmca.genomics.enrichment import enrich
from dmca.genomics.scanning import Scan, scan
from dmca.genomics.simulation import simulate
from dmca.genomics.study import Study, analyse, eqtl

__all__ = ["Scan", "Study", "analyse", "enrich", "eqtl", "scan", "simulate"]
