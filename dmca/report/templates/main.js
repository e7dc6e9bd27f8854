// Navigation. The URL's fragment names the view, so that Back, Forward and bookmarks work.

const MAX_CACHED_VIEWS = 8;
const SEARCH_DELAY_MS = 150;
const VIEWS = new Map([
  ["cluster", createClusterView],
  ["group", createGroupView],
  ["node", createNodeView],
  ["search", createSearchView],
]);
const [overview, detail, queryInput] = ["overview", "detail", "query"].map((id) =>
  document.getElementById(id),
);
const cachedViews = new Map(); // by fragment; a view keeps its sorting, filter and page
const scrollPositions = new Map(); // by fragment, for Back and Forward
const figures = [];
let shownFragment, viewController, searchTimer;

const parseRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function redrawFigures() {
  for (const { redraw } of figures) redraw();
}

async function getView(route, signal) {
  const fragment = location.hash;
  if (!cachedViews.has(fragment)) {
    try {
      cachedViews.set(
        fragment,
        createElement("div", {}, await VIEWS.get(route.view)(route, signal)),
      );
    } catch (error) {
      return createElement("div", { role: "alert" }, `This view cannot be shown: ${error.message}`);
    }
  }
  if (cachedViews.size > MAX_CACHED_VIEWS)
    cachedViews.delete(cachedViews.keys().find((key) => key !== fragment));
  return cachedViews.get(fragment);
}

async function showRoute() {
  viewController?.abort();
  const { signal } = (viewController = new AbortController());
  const route = parseRoute();
  const isDetail = VIEWS.has(route.view);
  if (!searchTimer) queryInput.value = route.query ?? "";
  setBusy(true);
  const view = isDetail ? await getView(route, signal) : "";
  if (signal.aborted) return;
  if (shownFragment !== location.hash) scrollPositions.set(shownFragment, scrollY);
  shownFragment = location.hash;
  detail.replaceChildren(view);
  [detail.hidden, overview.hidden] = [!isDetail, isDetail];
  redrawFigures();
  const section = document.getElementById(route.section);
  if (section && !scrollPositions.has(shownFragment)) section.scrollIntoView();
  else scrollTo(0, scrollPositions.get(shownFragment) ?? 0);
  setBusy(false);
}

function refreshViews() {
  cachedViews.clear();
  showRoute();
}

function navigateTo(fragment, isReplacement = false) {
  setBusy(true);
  scrollPositions.delete(fragment);
  if (fragment === location.hash) return showRoute();
  // A relative URL would resolve against the <base> that JupyterLab's viewer inserts.
  const url = new URL(fragment, location.href);
  if (isReplacement) location.replace(url);
  else location.assign(url);
}

function followLink(event) {
  const fragment = event.target.closest("a")?.getAttribute("href");
  if (!fragment?.startsWith("#") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigateTo(fragment);
}

function scheduleSearch() {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => {
    searchTimer = null;
    const route = queryInput.value.trim()
      ? { view: "search", query: queryInput.value }
      : { section: "findings" };
    navigateTo(formatRoute(route), parseRoute().view === "search");
  }, SEARCH_DELAY_MS);
}

function buildOverview() {
  fillElement(document.getElementById("clusters"), {}, createClusterOverview());
  fillElement(document.getElementById("associations"), {}, createAssociationOverview());
  for (const figure of report.figures) {
    figures.push(createFigure(figure));
    document.querySelector(`[data-figures=${figure.section}]`).append(figures.at(-1).element);
  }
  const plots = document.getElementById("plots");
  if (!report.hasAllFigures)
    plots.append(
      createNotice(
        "Some plots are left out, to limit the size of this page. dmca.plot draws them from model.zarr.",
      ),
    );
  plots.hidden = document.querySelector("nav").hidden = false;
}

unpackReport().then(() => {
  history.scrollRestoration = "manual";
  buildOverview();
  addEventListener("hashchange", showRoute);
  addEventListener("resize", redrawFigures);
  addEventListener("beforeprint", redrawFigures);
  document.addEventListener("click", followLink);
  queryInput.addEventListener("input", scheduleSearch);
  showRoute();
});
