// The view of a cluster, or of a community with both of its sides.

const NODE_KEYS = ["confidence", "tier", "sign", "n_links", "chrom", "position", "end"];

function createPartnerSection(title, domain, cluster, rows = report.getPartners(domain, cluster)) {
  const getGroup = (row) => row.partner;
  const columns = [
    cluster < report.communityCount &&
      defineClusterColumn("cluster_a", (row) => [row.domain, row.cluster]),
    defineClusterColumn("cluster_b", getGroup),
    !isStudy() && defineTopMemberColumn(getGroup, 4),
    ...defineEffectColumns(),
  ];
  const table = createTable(`${domain}-${cluster}-associations`, columns.filter(Boolean), rows);
  return createSection("partners", title, createAssociationNotice(), table);
}

/** Return a notice that says where the nodes are that a query has missed. */
function createNodeFileNotice(domain, opening) {
  const fileName = getNodeFileName(domain);
  if (domain.file)
    return createNotice(
      `Only the first ${formatNumber(MAX_FILE_ROWS)} rows are listed; ${fileName} has the rest.`,
    );
  const alert = createElement("div", { role: "alert" });
  const change = async ({ target }) => {
    const [file] = target.files;
    if (!file) return;
    alert.textContent = "";
    setBusy(true);
    try {
      await attachNodeFile(domain, file);
      refreshViews();
    } catch (error) {
      alert.textContent = `${file.name} is not this result's ${fileName}: ${error.message}.`;
      target.value = "";
      setBusy(false);
    }
  };
  const input = createElement("input", { type: "file", accept: ".tsv", change });
  const instruction = ` To list them here, choose ${fileName} from the result directory. It stays on your computer. `;
  return createNotice(createElement("label", {}, opening, instruction, input), alert);
}

/** List the `size` nodes that pass `isMember`, whose column `key` of the result file is `value`. */
async function createMemberSection(domain, { key, value, size, isMember }, signal) {
  const { keys, rows, isComplete } = await queryNodes(domain, isMember, signal);
  const columns = [
    defineNodeColumn("node", () => domain.name),
    ...(key === "cluster"
      ? []
      : [defineClusterColumn("cluster", (row) => [domain.name, row.cluster])]),
    ...definePlainColumns({ keys }, NODE_KEYS),
  ];
  const opening =
    `This page holds ${formatNumber(rows.length)} of the ${formatCount(size, "member")}. ` +
    `All are in ${getNodeFileName(domain)}, in the rows whose ${key} is ${value}.`;
  rows.sort((a, b) => b.confidence - a.confidence);
  return createSection(
    "members",
    report.communityCount ? `Members: ${domain.name}` : "Members",
    !isComplete && rows.length < size && createNodeFileNotice(domain, opening),
    createTable(`${domain.name}-${key}-${value}-members`, columns, rows, ""),
  );
}

function createMarkerSections(domain, cluster) {
  const groups = Map.groupBy(report.getMarkers(domain, cluster), (row) => row.node_domain);
  const notice = () =>
    createTruncationNotice(
      report.tables.markers,
      "markers",
      "Those of the lowest rank are left out.",
    );
  return Array.from(groups, ([markerDomain, rows]) => {
    const columns = [
      defineColumn("rank"),
      defineNodeColumn("node", () => markerDomain),
      defineClusterColumn("cluster", (row) => [markerDomain, row.node_cluster]),
      ...(rows[0].fold == null ? ["mean", "difference"] : ["fold", "fraction"]).map((key) =>
        defineColumn(key),
      ),
    ];
    const title =
      markerDomain === domain ? `Markers in the network of ${domain}` : `Markers: ${markerDomain}`;
    const hint = createHint(
      `The ${formatCount(rows.length, "node")} of ${markerDomain} that are most specific to ${formatGroup(domain, cluster)}.`,
    );
    return createSection(
      "markers",
      title,
      hint,
      notice(),
      createTable(`${domain}-${cluster}-markers-${markerDomain}`, columns, rows),
    );
  });
}

function createTermSection(domain, cluster) {
  const { terms } = report.tables;
  if (!terms?.rows.some((row) => row.domain === domain)) return null;
  const rows = report.getTerms(domain, cluster);
  const isNamed = rows.some(({ term, name }) => name && name !== term);
  const columns = [
    ...definePlainColumns(terms, [
      "term",
      isNamed && "name",
      "overlap",
      "cluster_size",
      "term_size",
    ]),
    defineColumn("fold", { textKey: "term_fold" }),
    defineColumn("q_value"),
    defineColumn("genes", {
      render: (row) => createText(truncateText(row.genes ?? "", MAX_NAME_LENGTH)),
    }),
  ];
  return createSection(
    "terms",
    report.communityCount ? `Enriched terms: ${domain}` : "Enriched terms",
    createHint(
      "Gene sets with a q-value of at most 0.05 in Fisher's test. enrichment.tsv also has weaker ones.",
    ),
    createTruncationNotice(terms, "enriched terms", "enrichment.tsv has them all."),
    createTable(`${domain}-${cluster}-terms`, columns, rows),
  );
}

function describeCluster(domain, cluster) {
  const { size = domain.unassignedCount, stability } = getCluster(domain.name, cluster) ?? {};
  const text = `${domain.name}: ${formatCount(size, "node")} of ${formatNumber(domain.nodeCount)}`;
  return {
    size,
    text: stability == null ? `${text}.` : `${text}, with a stability of ${stability.toFixed(2)}.`,
  };
}

async function createClusterView(route, signal) {
  const [domain, cluster] = [getDomain(route.domain), Number(route.cluster)];
  if (cluster >= 0 && !getCluster(domain.name, cluster)) {
    return createNotice(
      `This page does not hold ${formatGroup(domain.name, cluster)}; see ${getNodeFileName(domain)}.`,
    );
  }
  const isCommunity = cluster >= 0 && cluster < report.communityCount;
  const domains = isCommunity ? report.domains : [domain];
  const descriptions = domains.map((each) => describeCluster(each, cluster));
  const group = { key: "cluster", value: cluster, isMember: (row) => row.cluster === cluster };
  const members = await Promise.all(
    domains.map((each, i) => createMemberSection(each, { ...group, ...descriptions[i] }, signal)),
  );
  const heading = [
    createElement(
      "h1",
      {},
      isCommunity ? `Community ${cluster}` : formatGroup(domain.name, cluster),
    ),
    createElement("p", {}, descriptions.map(({ text }) => text).join(" ")),
  ];
  if (cluster < 0) return [heading, members];
  const isListedTwice = (row, side) => side > 0 && row.partner[1] === cluster;
  const partners = domains.flatMap(({ name }, side) =>
    report.getPartners(name, cluster).filter((row) => !isListedTwice(row, side)),
  );
  const markers = domains.flatMap(({ name }) => createMarkerSections(name, cluster));
  const createGrid = (sections) => createElement("div", { class: "grid" }, sections);
  return [
    heading,
    createGrid(isCommunity || isStudy() ? members : [members, markers.shift()]),
    report.tables.associations.total > 0 &&
      createPartnerSection("Associations", domain.name, cluster, partners),
    domains.map(({ name }) => createTermSection(name, cluster)),
    createGrid(markers),
    domains.map((each) => createHierarchySection(each, each.labelLevel, cluster)),
  ];
}
