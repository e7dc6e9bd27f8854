// The heading and the explanation of every column, by its name in the result files.

const COLUMN_TEXTS = {
  node: ["node", "The name of the node, as in the input."],
  cluster: ["cluster", "Clusters are numbered from 0 in each domain, the largest first."],
  community: ["community", "Nodes of both domains that are linked mostly to each other."],
  size: ["nodes", "The number of members."],
  confidence: [
    "confidence",
    "How clearly the node belongs to its cluster, from 0 to 1. It ranks the nodes, and is not a probability.",
  ],
  stability: [
    "stability",
    "The overlap (Jaccard index) with the best match in refits to part of the data. Below 0.5, do not take the membership literally.",
  ],
  top_members: [
    "top members",
    "The members of highest confidence. The cluster's view has all members.",
  ],
  markers: [
    "top markers",
    "The linked nodes that are most specific to the cluster. Its view has more.",
  ],
  partners: [
    "associated with",
    "The clusters of its associations, the significant ones first; the others are grey. The cluster's view lists them all.",
  ],
  relation: [
    "relation",
    "The parent is the group of the next coarser level. The children divide this one at the next finer level.",
  ],
  group: [
    "group",
    "Its level and number, as in the columns level_0, level_1, … of the result files. Level 0 is the coarsest.",
  ],
  clusters: ["clusters", "The clusters that the group holds, or of which it is a part."],
  top_term: [
    "top enriched term",
    "The gene set that is most enriched in the cluster, if its q-value is at most 0.05.",
  ],

  cluster_a: ["cluster", "One cluster of the association."],
  cluster_b: ["associated with", "The other cluster of the association."],
  strength: [
    "strength",
    "The pair's entry of the alignment. It grows with both density and size, and compares only within a link.",
  ],
  fold: [
    "fold",
    "The effect size: the weight that the two share, divided by the weight that their degrees predict. 1 is no association.",
  ],
  mean_residual: [
    "mean residual",
    "The effect size in a real-valued link: the block's mean, minus what its features' means and the covariates predict, in standard deviations of the link's residuals.",
  ],
  direction: [
    "direction",
    "Whether the two clusters' weight or mean value lies above or below its expectation.",
  ],
  q_value: [
    "q-value",
    "The expected fraction of false discoveries if this row and all better ones are accepted. It is empty without a test.",
  ],
  significant: [
    "significant",
    "Whether the q-value is within the test's level; see Associations in the overview.",
  ],

  rank: [
    "rank",
    "The order by the evidence that the node is specific to the cluster: a likelihood ratio, or a z-score.",
  ],
  mean: ["mean", "The node's mean value over the cluster's members, in the units of the input."],
  difference: [
    "difference",
    "That mean, minus the node's mean over the other clusters. Covariates are not removed.",
  ],
  fraction: [
    "fraction of its weight",
    "The part of the node's total weight in this matrix that goes to the cluster.",
  ],

  term: ["term", "The identifier of the gene set."],
  name: ["name", "The description of the gene set."],
  overlap: ["overlap", "The number of the cluster's genes that are in the set."],
  cluster_size: ["of", "The number of the cluster's genes that are in any set."],
  term_size: ["set size", "The number of the study's genes that are in the set."],
  term_fold: ["fold", "The overlap, divided by that of a random cluster of the same size."],
  genes: ["genes", "The genes of the overlap. Copy or download the table for complete lists."],

  locus: [
    "locus",
    "The span of the SNPs that explain at least half as much of the gene cluster as the lead SNP.",
  ],
  lead_snp: ["lead SNP", "The SNP that explains the most variance (r²) of the gene cluster."],
  n_genes: ["genes", "The size of the gene cluster."],
  n_linked: [
    "linked genes",
    "The genes of the cluster that have a link to a SNP of the SNP cluster.",
  ],
  mean_r2: [
    "mean r²",
    "The mean fraction of the linked genes' variance that the lead SNP explains.",
  ],
  share_up: [
    "fraction up",
    "The direction: the fraction of the linked genes whose expression rises with the lead SNP's counted allele.",
  ],
  tier: [
    "tier",
    "core: the node is linked to its cluster's partner. network-only: it has links, but not such ones. unassigned: it has no link.",
  ],
  sign: [
    "sign",
    "For a core gene, 1 if it rises with the lead SNP's counted allele, else -1. For a core SNP, 1 if it acts as the lead SNP does. Otherwise 0.",
  ],
  n_links: [
    "links",
    "The number of its pairs of a distinct SNP and a gene that pass the threshold.",
  ],
  chrom: ["chromosome", "The chromosome, from the positions."],
  position: ["position", "The coordinate of the SNP, or the start of the gene."],
  end: ["end", "The end of the gene."],
  snp: ["SNP", "The gene's best linked SNP on one chromosome."],
  gene: ["gene", "A gene for which this is the best linked SNP of the chromosome."],
  r: ["r", "The partial correlation between the gene's expression and the SNP's counted allele."],
};

/**
 * Return a table column. `getValue(row)` is what is sorted, filtered and exported, and
 * `render(row)`, if it is set, is what is shown.
 */
function defineColumn(key, overrides = {}) {
  const [title, explanation] = COLUMN_TEXTS[overrides.textKey ?? key];
  return { key, title, explanation, getValue: (row) => row[key], ...overrides };
}

/** Return a column for each of `keys` that `table` has. */
function definePlainColumns(table, keys) {
  return keys.filter((key) => table.keys.includes(key)).map((key) => defineColumn(key));
}

function defineNodeColumn(key, getDomain) {
  return defineColumn(key, {
    render: (row) => row[key] && createNodeLink(getDomain(row), row[key]),
  });
}

/** `getGroup(row)` returns the domain and the number of the cluster. */
function defineClusterColumn(key, getGroup, overrides = {}) {
  return defineColumn(key, {
    getValue: (row) => formatGroup(...getGroup(row)),
    render: (row) => createClusterLink(...getGroup(row)),
    ...overrides,
  });
}

function defineTopMemberColumn(getGroup, count, overrides = {}) {
  const getValue = (row) => getCluster(...getGroup(row))?.top_members.slice(0, count) ?? [];
  const render = (row) => createNameList(getGroup(row)[0], getValue(row));
  return defineColumn("top_members", { getValue, render, ...overrides });
}

/** Return the columns of the associations that follow their two clusters. */
function defineEffectColumns() {
  const { associations } = report.tables;
  const render = (row) => (row.direction > 0 ? "above" : "below");
  const direction = associations.keys.includes("direction")
    ? [defineColumn("direction", { render })]
    : [];
  const leadSnp = isStudy() ? [defineNodeColumn("lead_snp", () => "snp")] : [];
  return [
    ...definePlainColumns(associations, ["locus"]),
    ...leadSnp,
    ...definePlainColumns(associations, ["fold", "mean_residual"]),
    ...direction,
    ...definePlainColumns(associations, ["q_value", "significant", "strength"]),
    ...definePlainColumns(associations, ["n_genes", "n_linked", "mean_r2", "share_up", "top_term"]),
  ];
}
