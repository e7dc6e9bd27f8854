"""Find modules of SNPs and genes, and write eqtl.html.

Usage: python study_eqtls.py [GENOTYPE EXPRESSION SNP_POSITIONS GENE_POSITIONS [GENE_SETS]]
"""

import sys

import dmca

names = ["genotype", "expression", "snp_positions", "gene_positions", "gene_sets"]
if len(sys.argv) > 1:
    inputs = dict(zip(names, sys.argv[1:], strict=False))
else:
    cross = dmca.genomics.simulate()
    inputs = {name: getattr(cross, name) for name in [*names, "covariates"]}

study = dmca.genomics.eqtl(**inputs)
table = study.associations
print(table.loc[table.significant, ["locus", "lead_snp", "n_genes", "q_value", "top_term"]])
dmca.write_report("eqtl.html", study)
