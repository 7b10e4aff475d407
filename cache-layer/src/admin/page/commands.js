// What an operator can ask for: an explanation, a purge, or one of the application's actions.

/**
 * @typedef {{reach: string, fleet: boolean, kind: string, subject: string, soft: boolean, matched: number, shadowed: number,
 *   hint: ?string}} Receipt
 */

const ENTRIES_EXPLAINED = 3;
const RESULT_POLL_MS = 1000;
/** Long enough to read, when one request was lost and the polls were not. */
const OUTAGE_SHOWN_MS = 4000;

/** The latest command of each output. An earlier one that ends late shows nothing. @type {Map<string, object>} */
const latest = new Map();
/** The outputs that report an outage, with when that began and what they say after it. @type {Map<string, {at: number, after: Content}>} */
const outages = new Map();

/** @type {(className: string, ...content: Content) => HTMLElement} */
const line = (className, ...content) => element("p", className, ...content);

/**
 * Runs a command, and shows its progress, result or fault in the element with this id.
 * @param {string} id
 * @param {?Content} change What it changes on the server, if anything, as the subject of a sentence.
 * @param {(progress: (text: string) => void) => Promise<Content>} work
 */
async function report(id, change, work) {
  const turn = {};
  const say = (/** @type {Content} */ content) => latest.get(id) === turn && byId(id).replaceChildren(...content);
  const stamp = () => line("quiet", `At ${timeOfDay(new Date())}.`);
  latest.set(id, turn);
  outages.delete(id);
  say([line("quiet", "Waiting for the server…")]);
  try {
    say([...(await work((text) => say([line("", text)]))), stamp()]);
  } catch (error) {
    const isOutage = error instanceof Fault && error.isOutage;
    const doubt = isOutage && change ? [line("warning", ...change, " was not confirmed, and may or may not have happened.")] : [];
    say([line("fault", ...prose(/** @type {Error} */ (error).message)), ...doubt, stamp()]);
    if (isOutage && latest.get(id) === turn) outages.set(id, { at: Date.now(), after: doubt.length ? [...doubt, stamp()] : [] });
  }
}

/** The server has answered. Only the doubt about a change outlasts its outage. */
function clearOutages() {
  for (const [id, { at, after }] of outages) {
    if (Date.now() - at < OUTAGE_SHOWN_MS) continue;
    byId(id).replaceChildren(...after);
    outages.delete(id);
  }
}

/** @type {(action: Action) => HTMLElement} */
function actionButton({ label, url }) {
  const button = element("button", "primary", label);
  button.addEventListener("click", async () => {
    // A button that is really disabled would lose the focus.
    const buttons = [...byId("actions").children];
    if (button.ariaDisabled) return;
    for (const each of buttons) each.ariaDisabled = "true";
    await report("action-result", [`“${label}”`], (progress) => act(label, url, progress));
    for (const each of buttons) each.ariaDisabled = null;
  });
  return button;
}

/** @type {(label: string, url: string, progress: (text: string) => void) => Promise<Content>} */
async function act(label, url, progress) {
  let { response, body } = await send(url, { method: "POST", patience: 6 * PATIENCE_MS });
  const location = response.headers.get("location");
  const result = location && new URL(location, response.url).href;
  while (result && response.status === 202) {
    progress(`${label}: ${body}`);
    await pause(RESULT_POLL_MS);
    ({ response, body } = await send(result));
  }
  return [line("", `${label}: ${body || "done."}`)];
}

/** @type {(entry: Entry) => HTMLElement} */
function entryFacts(entry) {
  const whom = entry.only_for ? `, for ${entry.only_for}` : "";
  const facts = ` status ${entry.status}, ${counted(entry.hits, "hit", "hits")}, expires ${expiry(entry)}${whom} `;
  return line("quiet", badge(entry.state, entry.state), ...prose(facts), ...tagsOf(entry));
}

onSubmit("explain", () => report("explanation", null, async () => {
  const query = new URLSearchParams({ url: byId("explain-url").value });
  const { verdict, hint, entries, entry_count, last_uncached: last } = await ask(`explain?${query}`);
  const lines = [line("", element("b", "", ...prose(verdict))), ...entries.slice(0, ENTRIES_EXPLAINED).map(entryFacts)];
  if (entry_count > ENTRIES_EXPLAINED) lines.push(line("quiet", `And ${count(entry_count - ENTRIES_EXPLAINED)} more.`));
  if (hint) lines.push(line("quiet", hint));
  if (last) {
    const when = `${duration(last.age_ms / 1000)} ago`;
    const text = `${verdict.includes(last.cause) ? `That was ${when}` : `A request went uncached ${when}: ${last.cause}`}. ${last.remedy}`;
    lines.push(line("quiet", ...prose(text)));
  }
  return lines;
}));

/** @type {(kind: string, subject: string) => Content} */
const named = (kind, subject) => [`the ${kind === "url" ? "URL" : kind} `, element("code", "tag", subject)];

/** @type {(receipt: Receipt) => Content} */
function describeReceipt({ reach, fleet, kind, subject, soft, matched, shadowed, hint }) {
  let others = "Other nodes follow at once.";
  if (!fleet) others = "This node shares its purges with no other.";
  else if (reach === "queued") others = "The backend is away, so other nodes have not heard yet. The purge is queued.";
  else if (!matched) others = `Other nodes were sent the ${soft ? "soft" : "hard"} purge, in case they have it.`;
  const reached = line(fleet && reach === "queued" ? "warning" : "quiet", others);
  if (!matched) {
    const nothing = line("warning", element("b", "", "Nothing on this node matched "), ...named(kind, subject));
    return [nothing, ...(hint ? [line("", hint)] : []), reached];
  }
  const effect = soft ? "may still be served, until a refresh has ended" : "will not be served again";
  const effects = [
    matched > shadowed && `${counted(matched - shadowed, "entry", "entries")} on this node ${effect}.`,
    shadowed && `In shadow mode, it matched ${counted(shadowed, "entry", "entries")} that the cache would have had.`,
  ];
  const did = element("b", "", soft ? "Soft-purged " : "Purged ");
  return [line("", did, ...named(kind, subject)), line("", effects.filter(Boolean).join(" ")), reached];
}

onSubmit("purge", () => {
  const [kind, subject] = [byId("purge-kind").value, byId("purge-subject").value];
  const order = { [kind]: subject, soft: byId("purge-soft").checked };
  report("purge-result", ["The purge of ", ...named(kind, subject)], async () => describeReceipt(await post("purge", order)));
});

// A complaint about what was typed ends when that is changed.
for (const [form, output] of [["explain", "explanation"], ["purge", "purge-result"]]) {
  byId(form).addEventListener("input", () => {
    if (byId(output).querySelector(".fault") && !outages.has(output)) byId(output).replaceChildren();
  });
}
