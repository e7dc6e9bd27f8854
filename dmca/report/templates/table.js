// A table that filters, sorts, copies and downloads all of its rows, and shows a page at a time.

const PAGE_SIZE = 20;
const collator = new Intl.Collator("en", { numeric: true });

const formatValue = (value) => (Array.isArray(value) ? value.join(", ") : String(value ?? ""));

function compareValues(a, b) {
  return typeof a === "string" ? collator.compare(a, b) : a - b;
}

/** Return `value` as text that no spreadsheet runs, by the rule of the result files. */
function escapeFormula(value) {
  const text = formatValue(value);
  const isFormula = typeof value !== "number" && report.formulaStart.test(text);
  return isFormula && !/^[+-]\d+(\.\d+)?$/.test(text) ? `'${text}` : text;
}

function formatTsv(records) {
  const quote = (text) =>
    /["\t\r\n]|[,;] *[=+\-@]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  return records.map((values) => `${values.map(escapeFormula).map(quote).join("\t")}\n`).join("");
}

/** The attributes make Excel and LibreOffice paste names such as 007 and SEPT2 as text. */
function formatClipboardHtml(records) {
  const textFormat = ` style='mso-number-format:"\\@"' sdnum="1033;0;@"`;
  const formatCell = (value) => {
    const text = escapeFormula(value).replace(/[&<>]/g, (char) => `&#${char.charCodeAt(0)};`);
    return `<td${typeof value === "number" ? "" : textFormat}>${text}</td>`;
  };
  const rows = records.map((values) => `<tr>${values.map(formatCell).join("")}</tr>`);
  return `<meta charset="utf-8"><table>${rows.join("")}</table>`;
}

// A sandboxed frame, such as JupyterLab's, may deny navigator.clipboard, but allows this command.
function copyRecords(records) {
  const setClipboard = (event) => {
    event.clipboardData.setData("text/plain", formatTsv(records));
    event.clipboardData.setData("text/html", formatClipboardHtml(records));
    event.preventDefault();
  };
  document.addEventListener("copy", setClipboard);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", setClipboard);
  return isCopied
    ? `Copied ${formatCount(records.length - 1, "row")}.`
    : "The browser denied the copy.";
}

function downloadRecords(records, fileName) {
  const url = URL.createObjectURL(
    new Blob([formatTsv(records)], { type: "text/tab-separated-values" }),
  );
  createElement("a", { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
  if (location.protocol === "file:") return "";
  return "If no download starts, this viewer blocks it, as Jupyter does. Use Copy, or open the report from your own disk.";
}

function createCell(column, row) {
  if (column.render) return createElement("td", {}, column.render(row));
  const value = column.getValue(row);
  if (typeof value === "number")
    return createElement("td", { class: "numeric" }, formatNumber(value));
  if (typeof value === "boolean") return createElement("td", {}, value ? "yes" : "no");
  return createElement("td", {}, createText(formatValue(value)));
}

function createExplanations(columns) {
  const entries = columns.map(({ title, explanation }) => [
    createElement("dt", {}, title),
    createElement("dd", {}, explanation),
  ]);
  const summary = createElement("summary", {}, "What the columns mean");
  return createElement("details", {}, summary, createElement("dl", {}, entries));
}

class DataTable {
  constructor(name, columns, rows) {
    Object.assign(this, { name, columns, sortedRows: rows, rows, start: 0 });
    this.body = createElement("tbody");
    this.range = createElement("span", { class: "range" });
    this.message = createElement("span", { role: "status" });
    const filter = { type: "search", placeholder: "Filter", "aria-label": "Filter the rows" };
    this.filter = createElement("input", { ...filter, input: () => this.filterRows() });
    this.previous = createButton("Previous", () => this.showPage(this.start - PAGE_SIZE));
    this.next = createButton("Next", () => this.showPage(this.start + PAGE_SIZE));
    this.headers = columns.map((column, index) => {
      const button = createButton(column.title, () => this.sortRows(index));
      return createElement("th", { title: column.explanation }, button);
    });
    this.showPage(0);
  }

  createRoot() {
    const copy = () => (this.message.textContent = copyRecords(this.listRecords()));
    const download = () =>
      (this.message.textContent = downloadRecords(this.listRecords(), `${this.name}.tsv`));
    const tools = [
      this.filter,
      createButton("Copy", copy),
      createButton("Download", download),
      this.message,
    ];
    const head = createElement("thead", {}, createElement("tr", {}, this.headers));
    return createElement(
      "div",
      { "data-table": this.name },
      createElement("div", { class: "toolbar" }, tools),
      createElement("div", { class: "scroll" }, createElement("table", {}, head, this.body)),
      createElement("div", { class: "toolbar" }, this.previous, this.next, this.range),
      createExplanations(this.columns),
    );
  }

  listRecords() {
    const records = this.rows.map((row) => this.columns.map((column) => column.getValue(row)));
    return [this.columns.map((column) => column.key)].concat(records);
  }

  filterRows() {
    const query = this.filter.value.trim().toLowerCase();
    const hasQuery = (value) =>
      typeof value !== "number" && formatValue(value).toLowerCase().includes(query);
    const isMatch = (row) => this.columns.some((column) => hasQuery(column.getValue(row)));
    this.rows = query ? this.sortedRows.filter(isMatch) : this.sortedRows;
    this.showPage(0);
  }

  /** Sort by a column, in the other direction at each call. Empty cells come last. */
  sortRows(index) {
    const sign = this.headers[index].getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const keyed = this.sortedRows.map((row) => {
      const value = this.columns[index].getValue(row);
      return { row, key: Array.isArray(value) ? formatValue(value) : (value ?? "") };
    });
    keyed.sort((a, b) => (a.key === "") - (b.key === "") || sign * compareValues(a.key, b.key));
    this.sortedRows = keyed.map(({ row }) => row);
    for (const header of this.headers) header.removeAttribute("aria-sort");
    this.headers[index].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    this.filterRows();
  }

  showPage(start) {
    const [count, rows] = [this.rows.length, this.rows.slice(start, start + PAGE_SIZE)];
    const createRow = (row) => {
      const attributes =
        row.significant === false && !row.isCommunity ? { class: "insignificant" } : {};
      return createElement(
        "tr",
        attributes,
        this.columns.map((column) => createCell(column, row)),
      );
    };
    this.start = start;
    this.body.replaceChildren(...rows.map(createRow));
    this.previous.hidden = this.next.hidden = count <= PAGE_SIZE;
    this.previous.disabled = start === 0;
    this.next.disabled = start + PAGE_SIZE >= count;
    const range = `${formatNumber(start + 1)} to ${formatNumber(start + rows.length)} of `;
    this.range.textContent = (count > PAGE_SIZE ? range : "") + formatCount(count, "row");
  }
}

/** Return a table whose file is `name`.tsv, or `emptyText` if there are no rows. */
function createTable(name, columns, rows, emptyText = "There are none.") {
  return rows.length
    ? new DataTable(name, columns, rows).createRoot()
    : createElement("p", {}, emptyText);
}

/** Return a notice if the page holds only part of `table`, whose other rows are in `source`. */
function createTruncationNotice(table, noun, source) {
  const [count, total] = [table.rows.length, table.total].map(formatNumber);
  return (
    count !== total && createNotice(`This page holds ${count} of the ${total} ${noun}. ${source}`)
  );
}
