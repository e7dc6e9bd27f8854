"""Expression as AnnData and as phenotype BED."""

import anndata
import pandas as pd
import pytest

from dmca.genomics import scan


def test_anndata(cross, inputs, study, tmp_path):
    anndata.AnnData(cross.expression.T).write_h5ad(path := tmp_path / "x.h5ad")
    pd.testing.assert_frame_equal(scan(**inputs | {"expression": path}).pairs(), study.scan.pairs())


@pytest.mark.parametrize("name", ["x.bed.gz", "x.bed.parquet", "qtltools.bed", "x.tsv", None])
def test_a_phenotype_bed_contains_the_positions(cross, inputs, study, tmp_path, name):
    fields = cross.gene_positions.assign(start=lambda t: t.start - 1, gene_id=lambda t: t.index)
    if name == "qtltools.bed":
        fields = fields.assign(gid=".", strand="+")
    bed = pd.concat([fields.rename(columns={"chrom": "#chr"}), cross.expression], axis=1)
    source = bed = bed.reset_index(drop=True)
    if name and name.endswith("parquet"):
        bed.to_parquet(source := tmp_path / name)
    elif name:
        bed.to_csv(source := tmp_path / name, sep="\t", index=False)
    result = scan(**inputs | {"expression": source, "gene_positions": None})
    pd.testing.assert_frame_equal(result.pairs(), study.scan.pairs())
    assert result.genome.genes.start.tolist() == cross.gene_positions.start.tolist()
