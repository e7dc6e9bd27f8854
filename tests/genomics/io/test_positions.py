"""Positions in tables, BED, PLINK and GFF files."""

import gzip

import pytest

from dmca import InputError
from dmca.genomics.io.positions import read_positions


@pytest.mark.parametrize(
    ("name", "text", "end"),
    [
        ("x.tsv", "snpid\tchr\tpos\n007\t2\t1200\nb\tX\t5\n", 1200),
        ("x.csv", "007,2,1200\nb,X,5\nunplaced,NA,NA\n", 1200),
        ("x.csv", 'Chromosome;Position (bp);SNP\n2;"1 200";007\nX;5;b\n', 1200),
        ("x.txt", "geneid chr s1 s2\n007 2 1300 1.2e3\nb X 5 5\n", 1300),
        ("x.tsv", "#chr\tstart\tend\tgene_id\n2\t1200\t1300\t007\nX\t5\t5\tb\n", 1300),
        ("x.bed", "track name=x\n2\t1199\t1300\t007\t0\t+\nX\t4\t5\tb\t0\t-\n", 1300),
        ("x.csv", "end,start,chrom,gene\n1300,1200,2,007\n5,5,X,b\n", 1300),
        ("x.csv", "SNP;Chr;Pos;\n007;2;1200,00;\n;;;\nb;X;5,00;\n", 1200),
        ("x.csv", 'Markers\n\nsnp,chr,start,end\n007,2,"1,200","1,300,000"\nb,X,5,5\n', 1300000),
        ("x.csv", "snp;chr;start;end\n007;2;1.200;1.300.000\nb;X;5;5\n", 1300000),
        ("x.map", "2 007 0.3 1200\nX b 0 5\n", 1200),
        ("x.bim", "# build 38\n2 007 0.3 1200 A G\nX b 0 5 A G\n", 1200),
        (
            "x.gff3",
            "##gff-version 3\n2\t.\tgene\t1200\t1300\t.\t+\t.\tID=007;Name=A%2CB\n"
            "2\t.\tmRNA\t1200\t1250\t.\t+\t.\tID=t\nX\t.\tncRNA_gene\t5\t5\t.\t+\t.\tID=b\n",
            1300,
        ),
        (
            "x.gtf",
            '2\t.\texon\t1200\t1210\t.\t+\t.\tgene_id "007";\n'
            '2\t.\texon\t1290\t1300\t.\t+\t.\tgene_id "007";\n'
            'X\t.\texon\t5\t5\t.\t+\t.\tgene_id "b";\n',
            1300,
        ),
    ],
)
def test_positions(tmp_path, name, text, end):
    (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
    rows = read_positions(path).table.to_numpy().tolist()
    assert rows == [["007", "2", 1200, end], ["b", "X", 5, 5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,chr,pos\na,1,12\nb,1,2.5\n", "line 3: '2.5' is not a position"),
        ("id,chr,pos\na,1,12.000\n", "thousands mark or be in megabases"),
        ("marker,chr,cM\na,1,12\nb,1,20\n", "cannot identify the columns"),
        ("1,10,a\n1,20,b\n", "cannot identify the columns"),
        ("gene,start,end\na,10,20\nb,30,40\n", "cannot identify the columns"),
        ("id,chr,pos\na,1,1e30\n", "not a position"),
        ("id,chr,pos\na,1,1.200\n", "thousands mark or be in megabases"),
        ("id,chr,pos\n", "no row"),
    ],
)
def test_ambiguous_positions_are_refused(tmp_path, text, message):
    (path := tmp_path / "x.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_positions(path)


def read_fields(path):
    lines = path.read_text().splitlines()
    return [line.split("\t") for line in lines if "\t" in line and line[0] not in "#!"]


def test_real_positions(shared):
    def read_intervals(path):
        return read_positions(path).table[["chrom", "start", "end"]].to_numpy().tolist()

    for path in (shared / "formats/bed").glob("*.bed"):
        assert read_intervals(path) == [
            [row[0], int(row[1]) + 1, int(row[2])] for row in read_fields(path)
        ]
    for path in (shared / "formats/gff").glob("*.g*"):
        genes = [row for row in read_fields(path) if row[2] == "gene"]
        assert read_intervals(path) == [[row[0], int(row[3]), int(row[4])] for row in genes]
    gencode = read_positions(shared / "formats/gff/gencode-v19.gtf")
    assert gencode.synonyms[0] == ("ENSG00000223972.4", "DDX11L1")
    bim = shared / "formats/plink1/yeast.bim"
    assert read_intervals(bim) == [[row[0], int(row[3]), int(row[3])] for row in read_fields(bim)]
