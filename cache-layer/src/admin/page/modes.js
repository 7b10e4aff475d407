// The modes with their switches, each route's verdict, and the recent mismatches.

/**
 * @typedef {{route: ?string, known: boolean, mode: string, configured: string, switched: ?string, verdict: ?string,
 *   wrong: number, predicted_hit_ratio: ?number}} Setting
 * @typedef {{fleet: boolean, lasting: boolean}} Scope
 * @typedef {{cause: string, explanation: string, times: number, was_served: boolean, seconds_ago: number}} Case
 * @typedef {Scope & {cache: Setting, routes: Setting[], mismatches: Case[]}} Modes
 * @typedef {{route: ?string, mode: string}} Switch
 */

/** @type {Record<string, string>} */
const MODE_WORDS = { off: "off", shadow: "in shadow mode", on: "on", configured: "as configured" };
/** A forecast is made of the traffic of this long. */
const FORECAST_MS = 10_000;
const VERDICTS_CONFIRMED = 8;
const UNTIL_RESTART = "This cache has no backend, so a restart undoes its switches.";

/** The last few polls, the latest last. @type {(Overview & {modes: Modes})[]} */
let polls = [];
/** The switch that waits to be confirmed. @type {?Switch} */
let proposed = null;
/** What had the focus before that. @type {?HTMLElement} */
let proposer = null;

/** @type {(row: Setting) => HTMLElement} */
function verdictOf({ known, verdict, wrong }) {
  return element("span", wrong ? "fault" : verdict ? "" : "quiet", verdict ?? (known ? "Nothing compared" : "No request on this node yet"));
}

/** @type {(route: ?string) => Content} */
const subjectOf = (route) => (route === null ? ["the whole cache"] : [element("code", "tag", route)]);

/** @type {Column<Setting>[]} */
const MODE_COLUMNS = [
  { label: "Route", className: "name", cell: (row) => [row.route ?? ""] },
  { label: "Mode", className: "controls", cell: (row) => [modeButtons(row)] },
  { label: "Verdict", className: "verdict", cell: (row) => [verdictOf(row)] },
  { label: "Would hit", className: "number", cell: (row) => [percent(row.predicted_hit_ratio ?? 0, row.predicted_hit_ratio === null ? 0 : 1)] },
];

/** @param {Overview & {modes: Modes}} overview */
function showModes(overview) {
  const { cache, routes, mismatches, lasting } = overview.modes;
  const hadFocus = byId("modes-card").contains(document.activeElement);
  const ago = (/** @type {Overview} */ poll) => overview.uptime_ms - poll.uptime_ms;
  polls = [...polls.filter((poll) => ago(poll) > 0 && ago(poll) <= FORECAST_MS), overview];

  const idle = routes.filter((row) => row.mode !== "on").length;
  const state = cache.mode === "on" ? idle && `${counted(idle, "route is", "routes are")} not on` : `cache ${MODE_WORDS[cache.mode]}`;
  show(byId("mode"), state ? badge(cache.mode === "off" ? "alarm" : "hint", state) : "");
  show(byId("cache-mode"), modeButtons(cache));
  showTable("modes", MODE_COLUMNS, routes, (row) => row.route ?? "", "No requests yet.");
  show(byId("mismatches"), ...mismatches.map(mismatchItem));
  show(byId("mode-scope"), !lasting && [cache, ...routes].some((it) => it.switched) ? UNTIL_RESTART : "");
  // A button that resets a switch goes with that switch.
  if (hadFocus && document.activeElement === document.body) byId("modes-card").focus({ preventScroll: true });
  showProposal();
}

/** @type {(setting: Setting) => HTMLElement} */
function modeButtons({ route, mode, configured, switched }) {
  const own = switched ?? configured;
  const buttons = ["off", "shadow", "on", ...(switched ? ["configured"] : [])].map((choice) => {
    const button = keyed(choice, element("button", "", choice === "configured" ? `reset to ${configured}` : choice));
    button.dataset.mode = choice;
    if (choice !== "configured") button.ariaPressed = String(choice === own);
    button.addEventListener("click", () => propose({ route, mode: choice }, button));
    return button;
  });
  const note = mode === own ? [] : [element("small", "", `but the cache is ${MODE_WORDS[mode]}`)];
  return Object.assign(element("div", "switch", ...buttons, ...note), { role: "group", ariaLabel: `Mode of ${route ?? "the whole cache"}` });
}

/** @type {(found: Case) => HTMLElement} */
function mismatchItem({ cause, explanation, times, was_served, seconds_ago }) {
  const facts = `${counted(times, "time", "times")}, last ${duration(seconds_ago)} ago. ${was_served ? "Clients got the entry." : "In shadow mode, so no client got it."}`;
  const text = explanation[0].toUpperCase() + explanation.slice(1);
  return element("li", cause === "noise" ? "hint" : "alarm", element("span", "", ...prose(text)), element("small", "", facts));
}

/** @type {(change: ?Switch, from?: HTMLElement) => void} */
function propose(change, from) {
  proposed = change;
  showProposal();
  if (!change) return (proposer?.isConnected ? proposer : byId("modes-card")).focus();
  proposer = from ?? null;
  byId("mode-result").replaceChildren();
  byId("mode-cancel").focus();
}

function showProposal() {
  byId("mode-proposal").hidden = !proposed;
  if (!proposed) return;
  const { route, mode } = proposed;
  const words = { configured: "back to its configured mode", shadow: "to shadow mode" }[mode] ?? mode;
  show(byId("mode-question"), "Switch ", ...subjectOf(route), ` ${words}${polls.at(-1)?.modes.fleet ? ", on every node" : ""}?`);
  const entering = changing(proposed, true).toSorted((a, b) => b.wrong - a.wrong);
  const verdicts = entering.slice(0, VERDICTS_CONFIRMED).map((row) => line("", ...subjectOf(row.route), " ", verdictOf(row)));
  const more = entering.length - verdicts.length;
  const heading = verdicts.length ? [line("quiet", "What this node has found:")] : [];
  show(byId("mode-verdicts"), ...heading, ...verdicts, ...(more ? [line("quiet", `And ${count(more)} more.`)] : []));
  show(byId("mode-forecast"), forecast(proposed));
}

/** The routes that the switch turns on, or else those that it takes out of the cache. @type {(change: Switch, turnsOn: boolean) => Setting[]} */
function changing({ route, mode }, turnsOn) {
  const { cache, routes } = polls[polls.length - 1].modes;
  const after = (/** @type {Setting} */ it) => (it.route !== route ? it.switched ?? it.configured : mode === "configured" ? it.configured : mode);
  // A route's own switch counts even while the whole cache holds it back.
  const isOnAfter = (/** @type {Setting} */ row) => after(row) === "on" && (row.route === route || after(cache) === "on");
  return routes.filter((row) => (route === null || row.route === route) && (row.mode === "on") !== turnsOn && isOnAfter(row) === turnsOn);
}

/** What the origin is about to receive from the routes that the switch takes out of the cache. @type {(change: Switch) => string} */
function forecast(change) {
  const [first, last] = [polls[0], polls[polls.length - 1]];
  const leaving = changing(change, false);
  if (!leaving.length) return "";
  if (first === last) return "Measuring what the origin would receive…";
  const total = (/** @type {Overview} */ poll, /** @type {keyof Saving} */ field) =>
    poll.stats.routes.reduce((sum, { name }, index) => sum + (leaving.some((row) => row.route === name) ? poll.savings[index][field] : 0), 0);
  const rate = (/** @type {keyof Saving} */ field) => (1000 * (total(last, field) - total(first, field))) / (last.uptime_ms - first.uptime_ms);
  return `From this node alone, the origin is about to receive ${count(rate("requests"))} calls a second in place of ${count(rate("origin_calls"))}, with no guard.`;
}

/** @type {(receipt: Setting & Scope & {reach: string}) => Content} */
function describeSwitch({ route, known, mode, configured, switched, reach, fleet, lasting }) {
  const own = switched ?? configured;
  const lines = [line("", element("b", "", "Switched: "), ...subjectOf(route), ` is ${MODE_WORDS[own]}`, mode === own ? "." : `, but the cache is ${MODE_WORDS[mode]}.`)];
  if (!known && switched) lines.push(line("warning", "This node has had no request for a route of that name. The switch holds from the first one, so check the spelling."));
  if (reach === "queued") return [...lines, line("warning", "The backend has not taken it, so it holds only in this process. It is being retried.")];
  if (fleet) return [...lines, line("quiet", "Other nodes follow at once, and so will those that join later.")];
  return [...lines, line("quiet", `This node shares its switches with no other${lasting ? "" : ", and keeps them only until it restarts"}.`)];
}

byId("mode-cancel").addEventListener("click", () => propose(null));
addEventListener("keydown", (event) => event.key === "Escape" && proposed && propose(null));

onSubmit("other-route", () => {
  const name = byId("other-route-name");
  propose({ route: name.value.trim(), mode: byId("other-route-mode").value }, name);
});

onSubmit("mode-proposal", () => {
  const change = proposed;
  propose(null);
  if (change) report("mode-result", ["The switch of ", ...subjectOf(change.route)], async () => describeSwitch(await post("mode", change)));
});
