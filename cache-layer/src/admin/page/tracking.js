// What each route has read through a tracked pool.

/**
 * @typedef {{table: string, keys: string[], columns: string[], widened: string[], reloads: number,
 *   probes: number, untagged: number, advice: ?string}} TrackedTable
 * @typedef {{route: string, tables: TrackedTable[], notes: string[]}} TrackedRoute
 * @typedef {TrackedTable & {route: string}} Dependency
 */

/** @type {Column<Dependency>[]} */
const TRACKED_COLUMNS = [
  { label: "Route", className: "name", cell: (row) => [row.route] },
  { label: "Table", className: "name", cell: (row) => [row.table] },
  { label: "Rows by", className: "name", cell: (row) => [[...row.keys, ...(row.widened.length ? ["(any row)"] : [])].join(", ")] },
  { label: "Columns", className: "name", cell: (row) => [row.columns.join(", ")] },
  { label: "Reloads", className: "number", cell: (row) => [count(row.reloads)] },
  { label: "Probes", className: "number", cell: (row) => [count(row.probes)] },
];

/** @type {(table: TrackedTable) => string[]} */
const remarksOn = ({ widened, advice, untagged }) => [
  ...widened,
  ...(advice ? [advice] : []),
  ...(untagged ? ["It was read, and no tag of it is on the entry."] : []),
];

/** @type {(routes: TrackedRoute[]) => void} */
function showTracked(routes) {
  byId("tracked-card").hidden = routes.length === 0;
  if (routes.length === 0) return;
  const rows = routes.flatMap(({ route, tables }) => tables.map((table) => ({ route, ...table })));
  showTable("tracked", TRACKED_COLUMNS, rows, (row) => JSON.stringify([row.route, row.table]), "No table has been read.");
  const remarks = routes.flatMap(({ route, tables, notes }) => [
    ...notes.map((note) => [route, note]),
    ...tables.flatMap((table) => remarksOn(table).map((remark) => [`${route}, ${table.table}`, remark])),
  ]);
  const line = (/** @type {string[]} */ [subject, text]) => element("li", "hint", element("span", "", element("code", "", subject), ": ", ...prose(text)));
  show(byId("tracked-remarks"), ...remarks.map(line));
}
