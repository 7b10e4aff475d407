// The tables of routes and of keys.

/**
 * @typedef {{name: string, outcomes: {outcome: string, reason: string, requests: number}[], loads: number,
 *   load_seconds: number, breaker_open: boolean, running: number, unguarded: number, queued: number}} RouteStats
 * @typedef {{requests: number, hits: number, origin_calls: number, saved_seconds: number}} Saving
 * @typedef {RouteStats & Saving} Route
 * @typedef {{key: ?string, host: ?string, route: ?string, state: string, only_for: ?string, hits: number,
 *   age_ms: number, expires_in_ms: ?number, status: ?number, tags: string[], withheld_tags: number}} Entry
 */

/**
 * @template Row
 * @typedef {{label: string, className?: string, cell: (row: Row) => Content, rank?: (row: Row) => number}} Column
 */

const HOTTEST_SHOWN = 10;
/** The outcomes that each colour of a route's bar stands for. */
const BANDS = {
  hit: ["hit"],
  stale: ["stale"],
  waited: ["miss", "coalesced"],
  uncached: ["pass", "bypass", "refused"],
  error: ["shed", "failed", "cancelled"],
};

/** A figure that the routes can be sorted by. @type {(label: string, rank: (route: Route) => number, text: (value: number, route: Route) => string) => Column<Route>} */
const figure = (label, rank, text) => ({ label, className: "number", rank, cell: (route) => [text(rank(route), route)] });
const time = (/** @type {number} */ seconds) => (seconds ? duration(seconds) : "–");

/** @type {Column<Route>[]} */
const ROUTE_COLUMNS = [
  { label: "Route", className: "name", cell: (route) => [route.name] },
  figure("Requests", (route) => route.requests, count),
  figure("Hit ratio", (route) => route.hits / (route.requests || 1), (_, route) => percent(route.hits, route.requests)),
  { label: "Outcomes", className: "outcomes", cell: (route) => [outcomeBar(route)] },
  figure("Origin calls", (route) => route.origin_calls, count),
  figure("Loads", (route) => route.loads, count),
  figure("Mean load", (route) => route.load_seconds / (route.loads || 1), time),
  figure("Load time", (route) => route.load_seconds, time),
  figure("Saved", (route) => route.saved_seconds, time),
  figure("Running", (route) => route.running, count),
  figure("Queued", (route) => route.queued, count),
  { label: "Breaker", cell: (route) => [route.breaker_open ? badge("alarm", "open") : badge("good", "closed")] },
];

/** @type {Column<Entry>[]} */
const ENTRY_COLUMNS = [
  { label: "Key", className: "name", cell: (entry) => [nameOf(entry)] },
  { label: "Tags", className: "tags", cell: tagsOf },
  { label: "Hits", className: "number", cell: (entry) => [count(entry.hits)] },
  { label: "Expires", className: "number", cell: (entry) => [expiry(entry)] },
  { label: "State", cell: (entry) => [badge(entry.state, entry.state)] },
];

let sortedBy = ROUTE_COLUMNS[1];
/** @type {Route[]} */
let shownRoutes = [];

/** @type {(routes: Route[]) => void} */
function showRoutes(routes) {
  const rank = sortedBy.rank ?? (() => 0);
  shownRoutes = routes.toSorted((a, b) => rank(b) - rank(a) || a.name.localeCompare(b.name));
  showTable("routes", ROUTE_COLUMNS, shownRoutes, (route) => route.name, "No requests yet.");
}

/** @type {(entries: Entry[]) => void} */
function showHottest(entries) {
  const keyOf = (/** @type {Entry} */ entry) => JSON.stringify([entry.route, entry.host, entry.key]);
  showTable("hottest", ENTRY_COLUMNS, entries.slice(0, HOTTEST_SHOWN), keyOf, "No hits yet.");
}

/** @type {<Row>(id: string, columns: Column<Row>[], rows: Row[], keyOf: (row: Row) => string, none: string) => void} */
function showTable(id, columns, rows, keyOf, none) {
  const lines = rows.map((row) => keyed(keyOf(row), element("tr", "", ...columns.map((column) => {
    const cell = element("td", column.className ?? "", ...column.cell(row));
    // A narrow screen has no header to look up to.
    cell.dataset.label = column.label;
    return cell;
  }))));
  const blank = element("tr", "", Object.assign(element("td", "quiet", none), { colSpan: columns.length }));
  show(byId(`${id}-head`), element("tr", "", ...columns.map(heading)));
  show(byId(id), ...(lines.length ? lines : [blank]));
  fitTables();
}

/** Stacks each table that is wider than its card, so that no column is out of sight. */
function fitTables() {
  for (const table of document.querySelectorAll("table")) {
    const room = /** @type {Element} */ (table.previousElementSibling).clientWidth;
    // Once it is stacked, only a change of room is a reason to try again.
    if (table.classList.contains("stacked") && table.dataset.room === String(room)) continue;
    table.dataset.room = String(room);
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.offsetWidth > room);
  }
}

addEventListener("resize", fitTables);

/** @type {(column: Column<any>) => HTMLElement} */
function heading(column) {
  if (!column.rank) return element("th", column.className === "number" ? "number" : "", column.label);
  const button = element("button", "sort", column.label);
  button.addEventListener("click", () => {
    sortedBy = column;
    showRoutes(shownRoutes);
  });
  return Object.assign(element("th", "number", button), { ariaSort: column === sortedBy ? "descending" : null });
}

/** @type {(route: Route) => HTMLElement} */
function outcomeBar(route) {
  return element("div", "bar", ...Object.entries(BANDS).map(([tone, outcomes]) => {
    const counts = route.outcomes.filter(({ outcome }) => outcomes.includes(outcome));
    const band = element("span", tone);
    band.style.flexGrow = String(counts.reduce((sum, { requests }) => sum + requests, 0));
    band.title = counts.map(({ outcome, reason, requests }) => `${outcome} (${reason}): ${count(requests)}`).join("\n");
    return band;
  }));
}

/** @type {(entry: Entry) => HTMLElement} */
function nameOf({ key, route, host }) {
  const name = key === null ? [route ?? "", element("small", "", " (key withheld)")] : [key];
  return Object.assign(element("span", "", ...name), { title: host ?? "" });
}

/** @type {(entry: Entry) => HTMLElement[]} */
function tagsOf({ tags, withheld_tags: more }) {
  const withheld = more ? [element("small", "", ` ${count(more)} withheld`)] : [];
  return [...tags.map((tag) => element("code", "tag", tag)), ...withheld];
}

/** @type {(entry: Entry) => string} */
function expiry({ expires_in_ms: left }) {
  if (left === null) return "never";
  return left > 0 ? `in ${duration(left / 1000)}` : `${duration(-left / 1000)} ago`;
}
