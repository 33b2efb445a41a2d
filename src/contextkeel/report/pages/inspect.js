const HEIGHT = 250, RIGHT = 16, TOP = 18, BOTTOM = 42, DIGIT = 7.5;
const costLines = [["spent", "without caching", "bad"], ["spent_cached", "with caching", "accent"]];
const { conversations, totals } = data;
const names = shortNames(conversations.map((each) => each.name));

const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const brief = (number) => number.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const causeOf = (jump) => jump.cause + (jump.message === null ? "" : ` (message ${jump.message})`);

function roundStep(range) {
  const power = 10 ** Math.floor(Math.log10(range / 5));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => range / step <= 5) ?? 10 * power;
}

// Axes, and the functions that place a turn and a value between them. A unit is a pixel, so that text keeps its size.
function frame(title, width, turns, peak, label) {
  const last = turns.at(-1).turn, step = roundStep(peak || 1), steps = Math.ceil((peak || 1) / step);
  const labels = Array.from({ length: steps + 1 }, (_, n) => label(n * step));
  const left = 14 + DIGIT * Math.max(...labels.map((text) => text.length)), right = width - RIGHT;
  const x = (turn) => left + ((right - left) * (last > 1 ? turn - 1 : 1)) / Math.max(1, last - 1);
  const y = (value) => HEIGHT - BOTTOM - ((HEIGHT - BOTTOM - TOP) * value) / (steps * step);
  const level = (value) => `M${left} ${y(value)}H${right}`;
  const svg = shape("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": title });
  labels.forEach((text, n) => svg.append(
    shape("path", { d: level(n * step), stroke: "var(--line)" }),
    shape("text", { x: left - 8, y: y(n * step) + 4, "text-anchor": "end" }, text),
  ));
  const gap = Math.max(1, roundStep(last));
  for (let turn = gap; turn <= last; turn += gap) {
    const anchor = x(turn) + (DIGIT * count(turn).length) / 2 > width ? "end" : "middle";
    svg.append(shape("text", { x: x(turn), y: y(0) + 18, "text-anchor": anchor }, count(turn)));
  }
  svg.append(shape("text", { x: (left + right) / 2, y: HEIGHT - 5, "text-anchor": "middle" }, "turn"));
  // A lone turn is drawn as a level across the chart.
  const line = (value) => `M${left} ${y(value(turns[0]))}` + turns.map((t) => `L${x(t.turn)} ${y(value(t))}`).join("");
  return { svg, width, left, x, y, level, line };
}

function tokenChart({ turns, jumps, window: limit }, width) {
  const peak = Math.max(...turns.map((turn) => turn.input_tokens)), showsWindow = limit && limit < 1.5 * peak;
  const chart = frame("Input tokens by turn", width, turns, Math.max(peak, showsWindow ? limit : 0), brief);
  const layers = Object.keys(data.layers).filter((name) => turns.some((turn) => turn.layers[name]));
  for (let top = layers.length; top > 0; top--) {
    const outline = chart.line((turn) => layers.slice(0, top).reduce((sum, name) => sum + turn.layers[name], 0));
    chart.svg.append(shape("path", { d: `${outline}V${chart.y(0)}H${chart.left}Z`, fill: `var(--${layers[top - 1]})` }));
  }
  if (showsWindow) {
    chart.svg.append(
      shape("path", { d: chart.level(limit), stroke: "var(--bad)", "stroke-dasharray": "6 4", "stroke-width": 2 }),
      shape("text", { x: chart.left + 6, y: chart.y(limit) - 5, style: "fill:var(--bad)" }, "window"),
    );
  }
  for (const jump of jumps) {
    const { input_tokens } = turns.find((turn) => turn.turn === jump.turn);
    chart.svg.append(shape("circle", { class: "jump", cx: chart.x(jump.turn), cy: chart.y(input_tokens), r: 4.5 }));
  }
  const legend = [...layers.map((name) => swatch(name, data.layers[name])), jumps.length > 0 && el("span", { class: "soft" }, "○ a large jump")];
  return { ...chart, legend, tip: (turn) => `${count(turn.input_tokens)} tokens` };
}

function costChart({ turns }, width) {
  const peak = Math.max(...costLines.map(([name]) => turns.at(-1)[name]));
  const chart = frame("Cost so far by turn", width, turns, peak, (value) => (data.unit === "USD" ? "$" : "") + brief(value));
  for (const [name, , colour] of costLines) {
    chart.svg.append(shape("path", { d: chart.line((turn) => turn[name]), fill: "none", stroke: `var(--${colour})`, "stroke-width": 2.5 }));
  }
  const legend = costLines.map(([, name, colour]) => swatch(colour, name));
  return { ...chart, legend, tip: (turn) => `${cost(turn.spent)}, or ${cost(turn.spent_cached)}` };
}

const picker = el("select", { id: "conversation" }, options(names.map((name, n) => `${cost(conversations[n].cost)} · ${name}`)));
const slider = el("input", { type: "range", id: "turn", min: 0 });
const readout = el("p", { id: "readout", class: "callout", "aria-live": "polite" });
const about = el("div"), jumpList = el("div", { id: "jumps" });
const holders = ["tokens-chart", "cost-chart"].map((id) => el("div", { id }));
const picked = () => conversations[picker.value];
let charts = [];

function showTurn(place) {
  const turn = picked().turns[place], jump = picked().jumps.find((each) => each.turn === turn.turn);
  slider.value = place;
  slider.setAttribute("aria-valuetext", `Turn ${turn.turn}`);
  for (const chart of charts) {
    const x = chart.x(turn.turn), isLeft = x < chart.width / 2;
    chart.cursor.setAttribute("d", `M${x} ${TOP}V${HEIGHT - BOTTOM}`);
    filled(chart.label, { x: isLeft ? chart.left : chart.width - RIGHT, "text-anchor": isLeft ? "start" : "end" }, []);
    chart.label.textContent = `Turn ${count(turn.turn)}: ${chart.tip(turn)}`;
  }
  readout.replaceChildren();
  filled(readout, {}, [
    `Turn ${count(turn.turn)}: ${count(turn.input_tokens)} tokens in (${count(turn.cached_tokens)} from the cache), ` +
      `${count(turn.output_tokens)} out. It costs ${cost(turn.cost)}, or ${cost(turn.cost_cached)} with caching.`,
    turn.missed_cache && " It missed the cache.",
    jump && [el("strong", {}, ` It grew by ${count(jump.growth)}, mostly from ${causeOf(jump)}. `), el("code", {}, jump.preview)],
  ]);
  remember({ conversation: picker.selectedIndex, place });
}

function drawCharts() {
  charts = [tokenChart, costChart].map((draw, n) => {
    const chart = draw(picked(), holders[n].clientWidth), { turns } = picked();
    holders[n].replaceChildren(chart.svg, el("div", { class: "legend" }, chart.legend));
    chart.svg.onpointermove = chart.svg.onpointerdown = (event) => {
      const at = event.clientX - chart.svg.getBoundingClientRect().left;
      const isJump = (turn) => picked().jumps.some((jump) => jump.turn === turn.turn);
      // A jump draws the pointer to it, since many turns may share a pixel.
      const distances = turns.map((turn) => Math.abs(chart.x(turn.turn) - at) - 4 * isJump(turn));
      showTurn(distances.indexOf(Math.min(...distances)));
    };
    const cursor = chart.svg.appendChild(shape("path", { stroke: "var(--ink)" }));
    return { ...chart, cursor, label: chart.svg.appendChild(shape("text", { class: "tip", y: 11 })) };
  });
}

function showConversation(number, place) {
  picker.value = number;
  const each = picked(), { turns, jumps } = each;
  about.replaceChildren(
    soft([each.name, each.model, `${count(turns.at(-1).turn)} turns`].filter(Boolean).join(" · ")),
    el("p", { id: "totals" }, "This conversation costs ", el("strong", {}, cost(each.cost)), ", or ",
      el("strong", {}, cost(each.cost_cached)), " with caching. ",
      each.cache_misses > 0 && `Turns that missed the cache: ${count(each.cache_misses)}. `,
      el("span", { id: "verdict", class: each.window_hit_at ? "bad" : "" }, each.verdict)));
  const row = (jump) => [turnButton(number, jump.turn), `+${count(jump.growth)}`, causeOf(jump), el("code", {}, jump.preview)];
  jumpList.replaceChildren(...(jumps.length ? [el("h3", {}, "Largest jumps"), table(["Turn", ">Growth", "Mostly from", "Starts with"], jumps.map(row))] : []));
  slider.max = turns.length - 1;
  drawCharts();
  showTurn(turns[place] ? place : turns.findIndex((turn) => turn.turn === (jumps[0] ?? turns.at(-1)).turn));
}

function turnButton(number, turn) {
  if (number < 0 || !turn) return "";
  return button(`Turn ${count(turn)}`, () => {
    showConversation(number, conversations[number].turns.findIndex((each) => each.turn === turn));
    readout.scrollIntoView({ block: "nearest" });
  }, { class: "small" });
}

function headline() {
  const [top] = data.sources, saving = 1 - totals.cost_cached / totals.cost;
  return el("p", { id: "headline", class: "headline" },
    "The largest share of all input is ", el("strong", {}, `${top.label}: ${percent(top.share, 0)}`), ". ",
    saving >= 0.005 && `Caching takes ${percent(saving, 0)} off the cost. `,
    totals.hit_window > 0 && el("span", { class: "bad" }, `Conversations that hit their window: ${count(totals.hit_window)}.`));
}

const figures = [
  ["Conversations", count(totals.conversations)],
  ["Turns", count(totals.turns)],
  ["Input tokens", count(totals.input_tokens)],
  ["Cost without caching", cost(totals.cost)],
  ["Cost with caching", cost(totals.cost_cached)],
];
const numberOf = (each) => conversations.findIndex(({ name }) => name === each.conversation);
const where = (each) => (totals.conversations > 1 ? `${names[numberOf(each)] ?? each.conversation}, ` : "") + `message ${each.message}`;
const sourceRow = (each) => [each.label, count(each.tokens), count(each.sent_tokens), meter(each.share, each.layer)];
const resultRow = (each) =>
  [count(each.tokens), count(each.sent_tokens), each.tool, el("span", {}, `${where(each)} `, turnButton(numberOf(each), each.turn)), el("code", {}, each.preview)];
const isPart = conversations.length < totals.conversations;
const pickerName = isPart ? `The ${conversations.length} costliest of ${count(totals.conversations)} conversations` : "Conversation, the costliest first";

filled(main, {}, [
  headline(),
  el("dl", { class: "figures" }, figures.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value)))),
  warnings(),
  section("turns", "Turn by turn",
    el("div", { class: "controls", ...(totals.conversations > 1 ? {} : { style: "display:none" }) }, control(pickerName, picker)),
    about,
    el("div", { class: "pair" }, ["Input tokens of each turn", "Cost so far"].map((title, n) => el("div", {}, el("h3", {}, title), holders[n]))),
    el("div", { class: "controls" }, control("A turn is one request and its reply. Point at a chart, or slide.", slider, "wide")),
    readout, jumpList),
  section("sources", "Share of all input",
    soft("Every turn sends the whole history again, so an early message is paid for many times."),
    table(["Source", ">Tokens", ">With resending", "Share"], data.sources.map(sourceRow))),
  data.largest_results.length > 0 && section("results", "Largest results",
    table([">Tokens", ">With resending", "Tool", "Where", "Starts with"], data.largest_results.map(resultRow))),
  section("faults", "Faults in the history",
    data.all_faults ? table(["Where", "Fault"], data.faults.map((each) => [where(each), each.text])) : el("p", {}, "None found."),
    data.all_faults > data.faults.length && soft(`The first ${data.faults.length} of ${count(data.all_faults)}. --json lists them all.`)),
  el("footer", {}, data.notes.map(soft)),
]);
picker.onchange = () => showConversation(picker.selectedIndex);
slider.oninput = () => showTurn(Number(slider.value));
showConversation(conversations[history.state?.conversation] ? history.state.conversation : 0, history.state?.place);
new ResizeObserver(() => requestAnimationFrame(() => {
  if (charts[0].width === holders[0].clientWidth) return;
  drawCharts();
  slider.oninput();
})).observe(holders[0]);
