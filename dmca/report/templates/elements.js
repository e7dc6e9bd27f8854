// Elements and formatted values. Users' text enters the page only as text nodes and attributes.

const MAX_NAME_LENGTH = 60; // in a list; a node's own row and view have its complete name
const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** A function among `attributes` is the listener of the event that its key names. */
function createElement(tag, attributes = {}, ...children) {
  return fillElement(document.createElement(tag), attributes, children);
}

function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return fillElement(element, attributes, children);
}

const setBusy = (isBusy) => document.body.setAttribute("aria-busy", isBusy);
const createText = (text) => createElement("bdi", {}, text);
const createHint = (...children) => createElement("p", { class: "hint" }, children);
const createNotice = (...children) => createElement("div", { class: "notice" }, children);
const createButton = (text, click) => createElement("button", { type: "button", click }, text);
const formatRoute = (route) => `#${new URLSearchParams(route)}`;
const createLink = (route, ...children) =>
  createElement("a", { href: formatRoute(route) }, children);

function createSection(id, title, ...children) {
  return createElement("section", { "data-section": id }, createElement("h2", {}, title), children);
}

function joinElements(elements, separator) {
  return elements.flatMap((element, index) => (index ? [separator, element] : [element]));
}

function truncateText(text, maxLength) {
  const characters = [...text.slice(0, 2 * maxLength + 2)];
  return characters.length <= maxLength ? text : `${characters.slice(0, maxLength - 1).join("")}…`;
}

function formatNumber(value) {
  const magnitude = Math.abs(value);
  if (Number.isInteger(value) || magnitude >= 100) return integerFormat.format(value);
  return magnitude < 0.001 ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

function formatGroup(domain, cluster) {
  if (cluster < 0) return `${domain}, in no cluster`;
  const isCommunity = cluster < report.communityCount;
  return isCommunity ? `${domain} of community ${cluster}` : `${domain} cluster ${cluster}`;
}

function createClusterLink(domain, cluster, text = formatGroup(domain, cluster)) {
  return createLink({ view: "cluster", domain, cluster }, text);
}

function createNodeLink(domain, node, maxLength = Infinity) {
  return createLink({ view: "node", domain, node }, createText(truncateText(node, maxLength)));
}

function createNameList(domain, names) {
  const links = names.map((name) => createNodeLink(domain, name, MAX_NAME_LENGTH));
  for (const link of links) link.className = "name";
  return joinElements(links, " ");
}
