// Signing in, and polling for as long as the token holds.

const POLL_MS = 1000;
/** After this long without an answer, the figures count as old. */
const POLL_PATIENCE_MS = 3000;
/** Listing the hottest keys visits every entry, so it is done less often. */
const LISTING_MS = 5000;

/** @type {?Date} */
let answeredAt = null;
/** When the next listing is due, which is never while one runs. */
let listingDue = 0;

/** @type {(tone: string, text: string) => void} */
function showLink(tone, text) {
  // Not through `show`, which would leave it as it was while it is selected.
  if (byId("link").textContent !== text) byId("link").replaceChildren(text && badge(tone, text));
}

/** @type {(cause: ?string) => void} */
function showOutage(cause) {
  document.body.classList.toggle("away", cause !== null);
  byId("outage").hidden = cause === null;
  if (cause === null) return;
  showLink("alarm", "no answer");
  show(byId("outage"), answeredAt ? `${cause} These figures are from ${timeOfDay(answeredAt)}.` : cause);
}

function showLogin() {
  const wasRefused = sessionStorage.getItem(TOKEN_KEY) !== null;
  sessionStorage.removeItem(TOKEN_KEY);
  showOutage(null);
  showLink("", "");
  show(byId("backend"));
  show(byId("mode"));
  show(byId("actions"));
  show(byId("login-fault"), wasRefused ? "That is not the token." : "");
  [byId("main").hidden, byId("login").hidden] = [true, false];
  byId("token").focus();
}

async function listHottest() {
  listingDue = Infinity;
  try {
    showHottest(await ask("hottest"));
    show(byId("hottest-note"), "by hits since the key entered this node's memory");
  } catch (error) {
    show(byId("hottest-note"), element("span", "fault", `This list is old. ${/** @type {Error} */ (error).message}`));
  }
  listingDue = Date.now() + LISTING_MS;
}

/** Forgets what an earlier process said, and says what went with it. @type {(before: Overview & {modes: Modes}, now: Overview) => void} */
function showRestart({ modes }, { uptime_ms }) {
  const isNew = uptime_ms <= Date.now() - Number(answeredAt) + POLL_PATIENCE_MS;
  const what = isNew ? `The server restarted at ${timeOfDay(new Date(Date.now() - uptime_ms))}` : "Another process now answers";
  const lost = modes.lasting ? [] : [modes.cache, ...modes.routes].filter((it) => it.switched).map((it) => it.route ?? "the whole cache");
  show(byId("restart-text"), `${what}, so the figures begin again.`, lost.length ? ` That undid the switch of ${lost.join(", ")}.` : "");
  byId("restart").hidden = false;
  byId("mode-result").replaceChildren();
  [polls, points, previous] = [[], [], null];
  if (listingDue !== Infinity) listingDue = 0;
}

byId("restart-dismiss").addEventListener("click", () => {
  byId("restart").hidden = true;
  byId("main").focus({ preventScroll: true });
});

/** @param {Overview & {modes: Modes, tracked?: TrackedRoute[]}} overview */
function showAnswer(overview) {
  if (byId("main").hidden) {
    [byId("main").hidden, byId("login").hidden] = [false, true];
    byId("actions").replaceChildren(...overview.actions.map(actionButton));
    byId("main").focus({ preventScroll: true });
  }
  const before = polls.at(-1);
  if (before && before.node !== overview.node) showRestart(before, overview);
  const hasReturned = document.body.classList.contains("away") && listingDue !== Infinity;
  if (hasReturned || Date.now() >= listingDue) listHottest();
  answeredAt = new Date();
  showOverview(overview);
  showModes(overview);
  showTracked(overview.tracked ?? []);
  showOutage(null);
  showLink("good", hasSelection() ? "live, but for the selected text" : "live");
  clearOutages();
}

async function poll() {
  for (;;) {
    try {
      showAnswer(await ask("overview", { patience: POLL_PATIENCE_MS }));
    } catch (error) {
      if (error instanceof Fault && error.status === 401) return showLogin();
      showOutage(/** @type {Error} */ (error).message);
    }
    await pause(POLL_MS);
  }
}

onSubmit("login", () => {
  // A header cannot carry other characters, and no token has them.
  sessionStorage.setItem(TOKEN_KEY, byId("token").value.trim().replace(/[^!-~]/g, " "));
  byId("token").value = "";
  byId("login").hidden = true;
  poll();
});

poll();
