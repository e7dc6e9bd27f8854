// The tables of the overview: clusters, communities and associations.

const SHORT_LIST_LENGTH = 3;
const getNodeFileName = (domain) => `clusters.${domain.name}.tsv`;

function createAssociationNotice() {
  return createTruncationNotice(
    report.tables.associations,
    "associations",
    "associations.tsv has them all.",
  );
}

/** Return a link to a cluster, with its colour in the embedding. */
function createColoredLink(domain, cluster, text = formatGroup(domain, cluster)) {
  return createClusterLink(domain, cluster, [createSwatch(getClusterColor(cluster)), text]);
}

/** Return links to the first `items`, and a link to `route` that counts the others. */
function createShortList(items, createItem, route) {
  const links = items.slice(0, SHORT_LIST_LENGTH).map(createItem);
  if (items.length > links.length)
    links.push(createLink(route, `and ${formatNumber(items.length - links.length)} more`));
  return joinElements(links, ", ");
}

function createPartnerList(domain, cluster) {
  const createItem = ({ partner, significant, direction }) => {
    const link = createClusterLink(...partner);
    link.classList.toggle("insignificant", significant === false);
    return [link, direction < 0 && " (below)"];
  };
  return createShortList(report.getPartners(domain, cluster), createItem, {
    view: "cluster",
    domain,
    cluster,
  });
}

/** Return a cluster's best markers in its links, or in its network if it has no link. */
function listTopMarkers(domain, cluster) {
  const markers = report.getMarkers(domain, cluster);
  const linked = markers.filter((row) => row.node_domain !== domain);
  return (linked.length ? linked : markers).toSorted((a, b) => a.rank - b.rank).slice(0, 4);
}

function createClusterTable({ name, clusters }, rows) {
  const getGroup = (row) => [name, row.cluster];
  const getTopTerm = (row) => report.getTerms(name, row.cluster)[0];
  const columns = [
    defineColumn("cluster", { render: (row) => createColoredLink(name, row.cluster) }),
    ...definePlainColumns(clusters, ["size", "stability"]),
    defineTopMemberColumn(getGroup, 4),
    defineColumn("markers", {
      getValue: (row) => listTopMarkers(name, row.cluster).map(({ node }) => node),
      render: (row) =>
        listTopMarkers(name, row.cluster).map(({ node_domain, node }) => [
          createNameList(node_domain, [node]),
          " ",
        ]),
    }),
    report.tables.associations.total > 0 &&
      defineColumn("partners", {
        getValue: (row) =>
          report.getPartners(name, row.cluster).map(({ partner }) => formatGroup(...partner)),
        render: (row) => createPartnerList(name, row.cluster),
      }),
    rows.some(getTopTerm) &&
      defineColumn("top_term", {
        getValue: (row) => getTopTerm(row)?.name || getTopTerm(row)?.term,
      }),
  ];
  return createTable(`${name}-clusters`, columns.filter(Boolean), rows);
}

function createCommunityTable() {
  const [first] = report.domains;
  const rows = first.clusters.rows.slice(0, report.communityCount).map(({ cluster }) => {
    const association = report
      .getPartners(first.name, cluster)
      .find(({ partner }) => partner[1] === cluster);
    return { ...association, cluster, isCommunity: true };
  });
  const columns = [
    defineColumn("community", {
      getValue: (row) => row.cluster,
      render: (row) => createColoredLink(first.name, row.cluster, `community ${row.cluster}`),
    }),
    ...report.domains.flatMap(({ name }, side) => [
      defineColumn(`size_${"ab"[side]}`, {
        textKey: "size",
        title: `${name} nodes`,
        getValue: (row) => getCluster(name, row.cluster)?.size,
      }),
      defineTopMemberColumn((row) => [name, row.cluster], 4, {
        key: `top_members_${"ab"[side]}`,
        title: `top ${name} members`,
      }),
    ]),
    ...definePlainColumns(report.tables.associations, ["fold", "q_value", "significant"]),
  ];
  return createTable("communities", columns, rows);
}

function createClusterOverview() {
  const noun = report.communityCount ? "community" : "cluster";
  const parts = [
    createHint(
      `Click a ${noun} for all its members, markers and associations, or a name for that node.`,
    ),
  ];
  if (report.communityCount) parts.push(createCommunityTable());
  for (const domain of report.domains) {
    const rows = domain.clusters.rows.slice(report.communityCount);
    const title = report.communityCount
      ? `Clusters of ${domain.name} in no community`
      : domain.name;
    if (rows.length) parts.push(createElement("h3", {}, title), createClusterTable(domain, rows));
    parts.push(
      createTruncationNotice(
        domain.clusters,
        `clusters of ${domain.name}`,
        `${getNodeFileName(domain)} has them all.`,
      ),
    );
    const unassigned = `${formatCount(domain.unassignedCount, "node")} of ${domain.name} in no cluster`;
    if (domain.unassignedCount)
      parts.push(createHint(createClusterLink(domain.name, -1, unassigned)));
  }
  return parts;
}

function createAssociationOverview() {
  const columns = ["a", "b"].flatMap((side) => {
    const getGroup = (row) => [row[`domain_${side}`], row[`cluster_${side}`]];
    const members = isStudy()
      ? []
      : [defineTopMemberColumn(getGroup, 2, { key: `top_members_${side}` })];
    return [defineClusterColumn(`cluster_${side}`, getGroup), ...members];
  });
  const table = createTable(
    "associations",
    [...columns, ...defineEffectColumns()],
    report.tables.associations.rows,
  );
  return [createAssociationNotice(), table];
}
