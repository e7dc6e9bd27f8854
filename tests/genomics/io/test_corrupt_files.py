"""Seeded mutations of valid files are read, or refused with InputError."""

import os
import random
import re
from contextlib import suppress

import numpy as np
import pytest

from dmca import InputError
from dmca.genomics.genome import build_genome
from dmca.genomics.io.covariates import read_covariates
from dmca.genomics.io.expression import read_expression
from dmca.genomics.io.gene_sets import read_gene_sets
from dmca.genomics.io.genotypes import read_genotypes
from dmca.genomics.io.plink_text import read_sample_ids
from dmca.genomics.io.positions import read_positions
from dmca.resources.scratch import ScratchDirectory

MUTATION_COUNT = 40
TOKENS = [*'\t\n ,;"#=.-%\0²', "", "NA", "inf", "nan", "1e400", "9" * 30, "-1", "chr", "IID", "H"]
GAF_LINE = "DB\tP1\tA\t\tGO:1\tref\tIDA\t\tP\t\tY\tprotein\ttaxon:1\t2020\tDB\n"


def load_positions(path):
    positions = read_positions(path)
    names = positions.table.node.unique()
    build_genome(names, names, positions, positions)


def load_covariates(path):
    read_covariates(path, np.array(list("abcd"), object))


def load_measurements(path):
    scratch = ScratchDirectory()
    read = read_expression if path.endswith(".bed") else read_genotypes
    for reading in read(path, scratch):
        reading.read_rows(np.arange(len(reading.names)))


@pytest.mark.parametrize(
    ("name", "text", "load"),
    [
        ("x.csv", "id,chr,start,end\na,1,5,9\nb,X,7,8\n", load_positions),
        ("x.txt", "a 1 5\nb II 7\n", load_positions),
        ("x.bed", "1\t5\t9\ta\nX\t7\t8\tb\n", load_positions),
        ("x.map", "1 a 0 5\n2 b 0 7\n", load_positions),
        ("x.bim", "1\ta\t0\t5\tA\tG\n2\t.\t0\t7\tA\tG\n", load_positions),
        ("x.gff3", "1\t.\tgene\t5\t9\t.\t+\t.\tID=a;Name=b\n", load_positions),
        ("x.gtf", '1\t.\texon\t5\t9\t.\t+\t.\tgene_id "a"; tag "b";\n', load_positions),
        ("x.gmt", "s\tna\ta\tb\nt\t\tb\tc\n", read_gene_sets),
        ("x.gaf", 2 * GAF_LINE, read_gene_sets),
        ("x.fam", "0 a 0 0 1 -9\n0 b 0 0 2 -9\n", read_sample_ids),
        ("x.cov", "FID IID x y\n0 a 1 u\n0 b 2 v\n0 c 3 u\n0 d 4 v\n", load_covariates),
        ("x.raw", "FID IID PAT MAT SEX PHENOTYPE r_A\n0 a 0 0 1 -9 2\n", load_measurements),
        ("x.traw", "CHR SNP (C)M POS COUNTED ALT 0_a\n1 r 0 5 A G 2\n", load_measurements),
        ("rqtl.csv", "id,m,n\n,1,1\na,A,H\nb,B,-\n", load_measurements),
        ("phenotypes.bed", "#chr\tstart\tend\tid\ta\tb\n1\t5\t6\tg\t0.5\t2\n", load_measurements),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
@pytest.mark.slow_variants
def test_only_input_errors_are_raised(tmp_path, name, text, load):
    generator, path = random.Random(0), tmp_path / name
    path.write_text(text)
    load(os.fspath(path))
    for _ in range(MUTATION_COUNT):
        tokens = re.findall(r"\w+|\W", text)
        for _ in range(generator.randint(1, 3)):
            start = generator.randrange(len(tokens) + 1)
            tokens[start : start + generator.choice([0, 1, 1, 1, 4, 99])] = [
                generator.choice(TOKENS)
            ]
        path.write_text("".join(tokens), encoding="utf-8")
        with suppress(InputError):
            load(os.fspath(path))
