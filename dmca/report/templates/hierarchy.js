// The groups of a domain's hierarchy. Those of the level `labelLevel` are its clusters.

/** Return the leaves in a group, each with its size, its cluster and its group at every level. */
function listLeaves(domain, level, group) {
  domain.leaves ??= domain.clusters.rows.flatMap(({ cluster, leaves }) =>
    leaves.map(([size, ...path]) => ({ cluster, size, path })),
  );
  return domain.leaves.filter(({ path }) => path[level] === group);
}

function describeGroup(domain, level, group) {
  const leaves = listLeaves(domain, level, group);
  const isCluster = level === domain.labelLevel;
  return {
    leaves,
    size: sumValues(leaves.map((leaf) => leaf.size)),
    clusters: [...new Set(leaves.map((leaf) => leaf.cluster))],
    title: isCluster
      ? formatGroup(domain.name, group)
      : `${domain.name} group ${group} of level ${level}`,
    route: isCluster
      ? { view: "cluster", domain: domain.name, cluster: group }
      : { view: "group", domain: domain.name, level, group },
  };
}

function createHierarchySection(domain, level, group) {
  const leaves = listLeaves(domain, level, group);
  const listRelatives = (relation, other) => {
    const groups = [...new Set(leaves.map(({ path }) => path[other]))].filter(
      (each) => each !== undefined,
    );
    return groups
      .sort((a, b) => a - b)
      .map((each) => ({ relation, ...describeGroup(domain, other, each) }));
  };
  const rows = [...listRelatives("parent", level - 1), ...listRelatives("child", level + 1)];
  const createItem = (cluster) => createClusterLink(domain.name, cluster);
  const columns = [
    defineColumn("relation"),
    defineColumn("group", {
      getValue: (row) => row.title,
      render: (row) => createLink(row.route, row.title),
    }),
    defineColumn("size"),
    defineColumn("clusters", {
      render: (row) => createShortList(row.clusters, createItem, row.route),
    }),
  ];
  return createSection(
    "hierarchy",
    report.communityCount ? `Hierarchy: ${domain.name}` : "Hierarchy",
    createTruncationNotice(
      domain.clusters,
      "clusters",
      `${getNodeFileName(domain)} has the complete hierarchy.`,
    ),
    createTable(
      `${domain.name}-level_${level}-${group}-relatives`,
      columns,
      rows,
      "No coarser or finer level was found.",
    ),
  );
}

async function createGroupView(route, signal) {
  const [domain, level, group] = [
    getDomain(route.domain),
    Number(route.level),
    Number(route.group),
  ];
  const { leaves, size, clusters, title } = describeGroup(domain, level, group);
  // The page holds each node's cluster and its group of the finest level, which imply the others.
  const finestLevel = leaves[0].path.length - 1;
  const [key, values] =
    level < domain.labelLevel
      ? ["cluster", clusters]
      : [`level_${finestLevel}`, leaves.map(({ path }) => path.at(-1))];
  const valueSet = new Set(values);
  const isMember = (row) => valueSet.has(row[key]);
  return [
    createElement("h1", {}, title),
    createElement(
      "p",
      {},
      `${formatCount(size, "node")} of `,
      joinElements(
        clusters.map((each) => createClusterLink(domain.name, each)),
        ", ",
      ),
      ".",
    ),
    createHierarchySection(domain, level, group),
    await createMemberSection(
      domain,
      { key: `level_${level}`, value: group, size, isMember },
      signal,
    ),
  ];
}
