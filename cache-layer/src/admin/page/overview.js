// The figures, the chart and the advice.

/**
 * @typedef {{level: string, route: ?string, finding: string, remedy: string}} Advice
 * @typedef {{label: string, url: string}} Action
 * @typedef {{entries: number, bytes: number, evictions: number, origin_limit: ?number, origin_limit_reason: string,
 *   running: number, queued: number, second_tier_up: ?boolean, purges: Record<string, number>, routes: RouteStats[]}} Stats
 * @typedef {{node: string, uptime_ms: number, memory_limit: number, running_apart: number, stats: Stats, savings: Saving[],
 *   advice: Advice[], actions: Action[]}} Overview
 */

/** @type {Record<string, string>} */
const LIMIT_REASONS = {
  initial: "not yet adapted",
  trial: "on trial",
  throughput: "a lower limit served less",
  latency: "a higher limit was only slower",
  timeouts: "cut after timeouts",
  idle: "lowered with the demand",
  fixed: "fixed",
  fleet: "this node's share",
};

/** @type {Point[]} */
let points = [];
/** The totals at the last poll. @type {?Point} */
let previous = null;

/** @param {Overview} overview */
function showOverview({ uptime_ms, memory_limit, running_apart: apart, stats, savings, advice }) {
  const routes = stats.routes.map((route, index) => ({ ...route, ...savings[index] }));
  const total = (/** @type {keyof Saving | "running" | "unguarded" | "queued"} */ field) => routes.reduce((sum, route) => sum + route[field], 0);
  const limit = stats.origin_limit === null ? "no limit" : `limit ${stats.origin_limit} (${LIMIT_REASONS[stats.origin_limit_reason]})`;
  const outside = [total("unguarded") && `${count(total("unguarded"))} with no guard`, apart && `${count(apart)} under a route's own limit`];
  const figures = {
    saved: [duration(total("saved_seconds")), `estimated, over ${duration(uptime_ms / 1000)}`],
    ratio: [percent(total("hits"), total("requests")), `of ${count(total("requests"))} requests`],
    running: [count(total("running")), `${outside.filter(Boolean).join(", ") || limit}, ${count(total("queued"))} queued`],
    memory: [size(stats.bytes), `of ${size(memory_limit)}, ${counted(stats.entries, "entry", "entries")}`],
  };
  for (const [id, [value, note]] of Object.entries(figures)) {
    show(byId(id), value);
    show(byId(`${id}-note`), note);
  }
  const backend = stats.second_tier_up ? badge("good", "backend up") : badge("alarm", "backend away");
  show(byId("backend"), stats.second_tier_up === null ? "" : backend);

  const purges = Object.entries(stats.purges).map(([source, tags]) => `${source} ${count(tags)}`);
  show(byId("purge-counts"), purges.length ? `Tags purged so far: ${purges.join(", ")}.` : "");

  const calm = element("li", "good", element("span", "", "Nothing measured so far calls for a change."));
  show(byId("advice"), ...(advice.length ? advice.map(adviceItem) : [calm]));
  showRoutes(routes);
  showRates({ at: uptime_ms, requests: total("requests"), loads: total("origin_calls") });
}

/** @param {Point} totals */
function showRates(totals) {
  if (previous && totals.at > previous.at) {
    const seconds = (totals.at - previous.at) / 1000;
    const [requests, loads] = [totals.requests - previous.requests, totals.loads - previous.loads];
    points.push({ at: totals.at, requests: requests / seconds, loads: loads / seconds });
    points = points.filter((point) => totals.at - point.at <= LONGEST_SPAN_MS);
  }
  previous = totals;
  show(byId("request-rate"), count(points.at(-1)?.requests ?? 0));
  show(byId("load-rate"), count(points.at(-1)?.loads ?? 0));
  drawChart(byId("chart"), points);
}

addEventListener("resize", () => drawChart(byId("chart"), points));

/** @type {(advice: Advice) => HTMLElement} */
function adviceItem({ level, route, finding, remedy }) {
  const where = element("span", "name", route ?? "");
  return element("li", level, where, element("b", "", ...prose(finding)), element("small", "", ...prose(remedy)));
}
