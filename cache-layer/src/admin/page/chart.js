// The chart of requests against loads.

/** @typedef {{at: number, requests: number, loads: number}} Point Rates a second, `at` ms of uptime. */

/** The chart starts narrow, so that the first seconds can be read, and widens to this. */
const LONGEST_SPAN_MS = 120_000;
const SPAN_STEP_MS = 30_000;

/**
 * @param {string} name
 * @param {Record<string, string | number>} attributes
 * @param {string} [text]
 * @returns {SVGElement}
 */
function shape(name, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, String(value));
  node.textContent = text;
  return node;
}

/**
 * The smallest round step of which four reach `peak`.
 * @param {number} peak
 * @returns {number}
 */
function gridStep(peak) {
  const least = Math.max(peak / 4, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 3, 5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * @param {Element} svg
 * @param {Point[]} points
 */
function drawChart(svg, points) {
  const { width, height } = svg.getBoundingClientRect();
  const [left, right, top, bottom] = [50, width - 14, 8, height - 22];
  const end = points.at(-1)?.at ?? 0;
  const span = Math.max(1, Math.ceil((end - (points[0]?.at ?? 0)) / SPAN_STEP_MS)) * SPAN_STEP_MS;
  const step = gridStep(Math.max(0, ...points.flatMap((point) => [point.requests, point.loads])));
  const x = (/** @type {number} */ at) => right - ((end - at) / span) * (right - left);
  const y = (/** @type {number} */ rate) => bottom - (rate / (4 * step)) * (bottom - top);

  const shapes = [];
  for (const rate of [0, 1, 2, 3, 4].map((line) => line * step)) {
    shapes.push(
      shape("line", { x1: left, x2: right, y1: y(rate), y2: y(rate) }),
      shape("text", { x: left - 8, y: y(rate) + 4, "text-anchor": "end" }, rate.toLocaleString("en")),
    );
  }
  for (const ago of [0, 1, 2, 3].map((third) => (third * span) / 3)) {
    const label = ago ? `${ago / 1000} s ago` : "now";
    shapes.push(shape("text", { x: x(end - ago), y: height - 4, "text-anchor": "middle" }, label));
  }
  for (const series of /** @type {const} */ (["requests", "loads"])) {
    if (points.length === 0) break;
    const line = points.map((point) => `${x(point.at)},${y(point[series])}`).join(" ");
    const area = `${x(points[0].at)},${bottom} ${line} ${right},${bottom}`;
    shapes.push(
      shape("polygon", { class: series, points: area }),
      shape("polyline", { class: series, points: line }),
    );
  }
  svg.replaceChildren(...shapes);
}
