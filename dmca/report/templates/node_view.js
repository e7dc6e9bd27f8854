// The views of a node and of a search.

function describeTier(domain, { tier }) {
  const partner = domain === "gene" ? "locus" : "genes";
  return {
    core: `It is a core member: it is itself linked to its cluster's ${partner}.`,
    "network-only": `It is network-only: it has links, but does not follow its cluster's ${partner}. Its cluster's associations do not describe it.`,
    unassigned: "It has no link that passes the threshold.",
  }[tier];
}

/** Return the pairs of a gene and its best SNP on a chromosome that include `node`. */
function createPeakSection(domain, node) {
  const { peaks, associations } = report.tables;
  const other = domain === "gene" ? "snp" : "gene";
  const rows = peaks.rows
    .filter((row) => row[domain] === node)
    .map((row) => {
      const association = report
        .getPartners("snp", row.cluster_a)
        .find(({ cluster_b }) => cluster_b === row.cluster_b);
      return { ...association, ...row, significant: undefined };
    });
  const columns = [
    defineNodeColumn(other, () => other),
    ...definePlainColumns(peaks, other === "snp" ? ["chrom", "position", "r"] : ["r"]),
    defineClusterColumn("cluster", (row) => [
      other,
      other === "snp" ? row.cluster_a : row.cluster_b,
    ]),
    defineColumn("locus"),
    defineNodeColumn("lead_snp", () => "snp"),
    ...definePlainColumns(associations, ["q_value"]),
  ];
  const subject =
    domain === "gene"
      ? "Its best SNP on each chromosome."
      : "The genes for which it is the best SNP of its chromosome.";
  return createSection(
    "links",
    "Its own links",
    createHint(
      `${subject} The locus is that of the association between the two nodes' clusters, if there is one. pairs.tsv has every linked pair.`,
    ),
    createTruncationNotice(peaks, "best pairs of the study", "pairs.tsv has them all."),
    createTable(`${domain}-links`, columns, rows),
  );
}

async function createNodeView(route, signal) {
  const domain = getDomain(route.domain);
  const {
    keys,
    rows: [row],
    isComplete,
  } = await queryNodes(domain, ({ node }) => node === route.node, signal);
  const heading = createElement("h1", {}, createText(route.node));
  if (!row) {
    const opening = `This page holds only some nodes of ${domain.name}.`;
    return [
      heading,
      isComplete
        ? createNotice(`${domain.name} has no such node.`)
        : createNodeFileNotice(domain, opening),
    ];
  }
  const { name } = domain;
  const facts = definePlainColumns({ keys }, NODE_KEYS)
    .filter(({ key }) => row[key] != null)
    .map(({ key, title, explanation }) => {
      const value = typeof row[key] === "number" ? formatNumber(row[key]) : row[key];
      return [
        createElement("dt", {}, title),
        createElement(
          "dd",
          {},
          createElement("b", {}, value),
          createElement("span", { class: "hint" }, ` — ${explanation}`),
        ),
      ];
    });
  const hasPartners = row.cluster >= 0 && report.tables.associations.total > 0;
  return [
    heading,
    createElement(
      "p",
      {},
      row.cluster < 0 ? "A node of " : "A member of ",
      createClusterLink(name, row.cluster),
      ". ",
      describeTier(name, row),
    ),
    createElement("dl", {}, facts),
    row.n_links > 0 && createPeakSection(name, row.node),
    hasPartners && createPartnerSection("Its cluster's associations", name, row.cluster),
  ];
}

async function createSearchView(route, signal) {
  const query = route.query.trim().toLowerCase();
  const results = await Promise.all(
    report.domains.map((domain) =>
      queryNodes(domain, ({ node }) => node.toLowerCase().includes(query), signal),
    ),
  );
  const matches = results.flatMap(({ rows }, index) =>
    rows.map((row) => ({ ...row, domain: report.domains[index].name })),
  );
  const isExact = ({ node }) => node.toLowerCase() === query;
  const columns = [
    defineNodeColumn("node", (row) => row.domain),
    defineClusterColumn("cluster", (row) => [row.domain, row.cluster]),
    ...definePlainColumns({ keys: results.flatMap(({ keys }) => keys) }, NODE_KEYS),
  ];
  const notices = await Promise.all(
    report.domains.map(async (domain, index) => {
      const count = formatNumber((await getEmbeddedNodes(domain)).rows.length);
      const opening = `The search covers ${count} of the ${formatNumber(domain.nodeCount)} nodes of ${domain.name}, mostly those of highest degree.`;
      return !results[index].isComplete && createNodeFileNotice(domain, opening);
    }),
  );
  return [
    createElement(
      "h1",
      {},
      `${formatCount(matches.length, "node")} found for “`,
      createText(route.query),
      "”",
    ),
    notices,
    createTable(
      "search",
      columns,
      matches.filter(isExact).concat(matches.filter((row) => !isExact(row))),
      "",
    ),
  ];
}
