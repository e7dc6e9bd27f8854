// The result: the packed tables of the page, and the clusters.P.tsv files that the reader chooses.

const MAX_FILE_ROWS = 1_000_000; // that one query keeps in memory
const MAX_RECORD_LENGTH = 10_000_000;
const TEXT_KEYS = new Set(["node", "tier", "chrom"]);
const report = JSON.parse(document.getElementById("data").textContent);
report.formulaStart = new RegExp(`^${report.formulaPattern}`);

function unpackValue(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")),
  ).json();
}

async function unpackTable(text) {
  const { total, columns } = await unpackValue(text);
  const keys = Object.keys(columns);
  const rows = Array.from(columns[keys[0]] ?? [], () => ({}));
  for (const key of keys) columns[key].forEach((value, index) => (rows[index][key] = value));
  return { total, keys, rows };
}

const getDomain = (name) => report.domains.find((domain) => domain.name === name);
const getCluster = (domain, cluster) => getDomain(domain).clusters.rows[cluster];
const isStudy = () => report.tables.associations.keys.includes("lead_snp");

/** Return a function from a domain and a cluster to the `rows` that have them. */
function groupByCluster(rows) {
  const groups = Map.groupBy(rows, (row) => `${row.cluster} ${row.domain}`);
  return (domain, cluster) => groups.get(`${cluster} ${domain}`) ?? [];
}

/** Unpack everything but the nodes, which only some views need. */
async function unpackReport() {
  const { tables, domains } = report;
  const terms = document.getElementById("terms").textContent;
  if (terms) tables.terms = terms;
  await Promise.all([
    ...Object.keys(tables).map(async (name) => (tables[name] = await unpackTable(tables[name]))),
    ...domains.map(async (domain) => (domain.clusters = await unpackTable(domain.clusters))),
    ...report.figures.map(async (text, index) => (report.figures[index] = await unpackValue(text))),
  ]);
  const sides = tables.associations.rows.flatMap((row) => [
    {
      ...row,
      domain: row.domain_a,
      cluster: row.cluster_a,
      partner: [row.domain_b, row.cluster_b],
    },
    {
      ...row,
      domain: row.domain_b,
      cluster: row.cluster_b,
      partner: [row.domain_a, row.cluster_a],
    },
  ]);
  report.getPartners = groupByCluster(sides);
  report.getMarkers = groupByCluster(tables.markers.rows);
  report.getTerms = groupByCluster(tables.terms?.rows ?? []);
}

function getEmbeddedNodes(domain) {
  return (domain.nodeTable ??= unpackTable(domain.nodes));
}

function splitRecord(line) {
  if (!line.includes('"')) return line.split("\t");
  const matches = `\t${line}`.matchAll(/\t(?:"([^"]*(?:""[^"]*)*)"|([^\t]*))/g);
  return Array.from(matches, ([, quoted, plain]) => plain ?? quoted.replaceAll('""', '"'));
}

/** Yield the records of a TSV file as lists of cells, a chunk of the file at a time. */
async function* readRecords(file) {
  const reader = file.stream().pipeThrough(new TextDecoderStream()).getReader();
  for (let remainder = "", isDone = false; !isDone;) {
    const chunk = await reader.read();
    isDone = chunk.done;
    const lines = (remainder + (chunk.value ?? "\n")).split("\n");
    const [partialLine, records] = [lines.pop(), []];
    let [record, isQuoted] = ["", false];
    for (const line of lines) {
      if (line.includes('"') && line.split('"').length % 2 === 0) isQuoted = !isQuoted;
      record += isQuoted ? `${line}\n` : line.endsWith("\r") ? line.slice(0, -1) : line;
      if (!isQuoted && record) records.push(splitRecord(record));
      if (!isQuoted) record = "";
    }
    remainder = record + partialLine;
    if (remainder.length > MAX_RECORD_LENGTH) throw new Error("it is not a tab-separated table");
    yield records;
  }
}

function parseCell(key, text = "") {
  if (!TEXT_KEYS.has(key)) return text === "" ? null : Number(text);
  return text[0] === "'" && report.formulaStart.test(text.slice(1)) ? text.slice(1) : text;
}

/** Call `visitRow` on each row of a clusters.P.tsv file. A row is valid only during that call. */
async function scanNodeFile(file, visitRow, signal) {
  const row = {}; // its getters parse only the cells that are read
  let keys, cells;
  for await (const records of readRecords(file)) {
    signal?.throwIfAborted();
    if (!keys && records.length) {
      keys = records.shift();
      if (!keys.includes("node") || !keys.includes("cluster"))
        throw new Error("it lacks the columns node and cluster");
      keys.forEach((key, index) =>
        Object.defineProperty(row, key, {
          enumerable: true,
          get: () => parseCell(key, cells[index]),
        }),
      );
    }
    for (cells of records) visitRow(row);
  }
}

/** Use `file` for the nodes of `domain`, or throw an error that says how it differs from them. */
async function attachNodeFile(domain, file) {
  const { rows } = await getEmbeddedNodes(domain);
  const unconfirmed = new Map(rows.map((row) => [row.node, row.cluster]));
  const sizes = new Map();
  let rowCount = 0;
  await scanNodeFile(file, ({ node, cluster }) => {
    if (unconfirmed.get(node) === cluster) unconfirmed.delete(node);
    if (cluster in domain.clusters.rows) sizes.set(cluster, (sizes.get(cluster) ?? 0) + 1);
    rowCount++;
  });
  if (rowCount !== domain.nodeCount) {
    throw new Error(
      `it has ${formatCount(rowCount, "node")}, and ${domain.name} has ${formatNumber(domain.nodeCount)}`,
    );
  }
  if (
    unconfirmed.size ||
    domain.clusters.rows.some((row) => row.size !== (sizes.get(row.cluster) ?? 0))
  ) {
    throw new Error("it has other nodes or other clusters");
  }
  domain.file = file;
}

/** Return the `keys` and the matching `rows` of a domain, and whether all nodes were searched. */
async function queryNodes(domain, isMatch, signal) {
  const { keys, rows } = await getEmbeddedNodes(domain);
  if (!domain.file)
    return { keys, rows: rows.filter(isMatch), isComplete: rows.length === domain.nodeCount };
  const matches = [];
  let matchCount = 0;
  await scanNodeFile(
    domain.file,
    (row) => isMatch(row) && ++matchCount <= MAX_FILE_ROWS && matches.push({ ...row }),
    signal,
  );
  return { keys, rows: matches, isComplete: matchCount <= MAX_FILE_ROWS };
}
