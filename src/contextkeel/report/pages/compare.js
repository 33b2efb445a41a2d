const [FULL, ...strategies] = data.strategies.map((each) => each.strategy);
const names = shortNames(data.exhibits.map((each) => each.name));
const MOST_CARDS = 120, CARDS_AROUND = 10;

// A value that a turn needed and some strategies lost. `source` is the last message that mentioned it.
const losses = data.exhibits.flatMap((exhibit, conversation) => exhibit.turns.flatMap((turn, place) =>
  turn.needed.map(([value, source]) =>
    ({ conversation, place, turn: turn.number, value, source, by: strategies.filter((name) => turn.views[name].lost.includes(value)) }))))
  .filter((loss) => loss.by.length);

function headline() {
  const [best] = data.strategies.slice(1).sort((a, b) => a.lost - b.lost || a.cost - b.cost);
  if (!data.scored_steps) return el("p", { id: "headline", class: "headline" }, "No turn was over the budget and in need of a value, so nothing could be lost.");
  if (best.lost === 1) return el("p", { id: "headline", class: "headline" }, "At this budget no strategy kept any of the values that replies needed.");
  const isTie = data.strategies.slice(1).some((each) => each !== best && each.lost === best.lost);
  return el("p", { id: "headline", class: "headline" }, el("strong", {}, best.strategy),
    isTie ? " is the cheapest of those that lost the least: " : " lost the least: ", el("strong", {}, percent(best.lost)),
    " of the values that replies needed. It costs ", el("strong", {}, percent(best.cost_share, 0)), " of sending the full history.");
}

function scores() {
  const dearest = Math.max(1, ...data.strategies.map((each) => each.cost_share));
  const loss = (share) => (data.scored_steps ? meter(share, "bad") : "–");
  const rows = data.strategies.map((each) => [
    el("div", {}, el("strong", {}, each.strategy), el("div", { class: "soft" }, each.about)), loss(each.lost), loss(each.broken),
    `${count(each.sent_tokens)} (${percent(each.sent, 0)})`, cost(each.cost), meter(each.cost_share, "accent", dearest, 0), count(each.cuts),
  ]);
  return section("scores", "Strategies",
    table(["Strategy", "Values lost", "Steps broken", ">Tokens sent", ">Cost", "Of the full cost", ">Cuts"], rows),
    data.advice && el("p", { id: "advice", class: "callout" }, data.advice.text),
    el("div", { id: "scales", class: "legend" }, swatch("bad", "Loss, on a scale from 0 to 100%"),
      swatch("accent", `Cost, on a scale from 0 to ${percent(dearest, 0)}`), el("span", { class: "soft" }, "Shorter is better.")),
    soft(`${data.summary} A value is an id, a path, a name or another argument. ${data.notes[0]}`), soft(data.notes[1]));
}

function lossList() {
  const row = (loss) => [
    el("code", {}, loss.value),
    `${data.conversations > 1 ? `${names[loss.conversation]}, ` : ""}message ${loss.source}`,
    count(loss.turn),
    el("div", { class: "buttons" }, loss.by.map((name) => button(name, () => openLoss(loss, name), { class: "small" }))),
  ];
  return section("losses", `Lost values: ${count(losses.length)}`,
    soft("Pick a strategy's name to see what it sent in that turn."),
    el("div", { class: "list" }, table(["Value", "Last stood in", ">Needed in turn", "Lost by"], losses.map(row))));
}

const mark = (value, lost) => el("mark", lost.includes(value) ? { class: "lost", title: "lost" } : { title: "kept" }, value);

// As the measure has it, "A-204" is not mentioned by "A-20417".
function patternFor(values) {
  const whole = (value) => (/^[A-Za-z0-9]/.test(value) ? "(?<![A-Za-z0-9])" : "") + value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&") +
    (/[A-Za-z0-9]$/.test(value) ? "(?![A-Za-z0-9])" : "");
  return new RegExp(`(${[...values].sort((a, b) => b.length - a.length).map(whole).join("|") || "(?!)"})`);
}

function messageCard([role, index, tokens, text, clipped], kind, marked) {
  const origin = index === null ? "written or changed by the strategy" : `message ${index}`;
  return el("article", { class: `message ${kind}`, style: `border-color:var(--${role})` },
    el("div", { class: "soft title" }, `${origin} · ${role} · ${count(tokens)} tokens${kind.includes("gone") ? " · cut or changed" : ""}`),
    el("pre", {}, marked(text)),
    clipped > 0 && el("div", { class: "soft" }, `${count(clipped)} more characters are left off this page.`));
}

// A long history shows its ends and the messages that matter. The rest opens on request.
function folded(places, card, matters) {
  if (places.length <= MOST_CARDS) return places.map(card);
  const points = [0, places.length - 1, ...places.flatMap((place, n) => (matters(place) ? [n] : []))];
  const cards = [];
  for (let n = 0, hidden = []; n < places.length; n++) {
    if (points.every((point) => Math.abs(point - n) > CARDS_AROUND)) {
      hidden.push(places[n]);
      continue;
    }
    const rest = hidden, open = (event) => event.target.replaceWith(...rest.map(card));
    if (rest.length) cards.push(button(`Show ${count(rest.length)} more messages`, open, { class: "fold" }));
    cards.push(card(places[n]));
    hidden = [];
  }
  return cards;
}

function sideBySide(exhibit, turn, strategy, focus) {
  const original = turn.views[FULL], view = turn.views[strategy];
  const placesOf = ({ stretch = 0, length }) =>
    exhibit.stretches[stretch].flatMap(([first, run]) => Array.from({ length: run }, (_, n) => first + n)).slice(0, length);
  const shown = view.refused ? [] : placesOf(view), sent = new Set(shown), sources = new Map(turn.needed);
  const pattern = patternFor(sources.keys());
  const marked = (text) => text.split(pattern).map((part, n) => (n % 2 ? mark(part, view.lost) : part));
  const kindOf = (place, isOriginal) => (exhibit.messages[place][1] === null ? "made" : isOriginal && !sent.has(place) ? "gone" : "");
  const cards = (places, isOriginal) => folded(places,
    (place) => messageCard(exhibit.messages[place], `${kindOf(place, isOriginal)} ${place === sources.get(focus) ? "source" : ""}`, marked),
    (place) => place === sources.get(focus));
  const pane = (id, title, children) =>
    el("div", {}, el("h3", {}, title), el("div", { id, class: "messages", tabindex: 0, role: "region", "aria-label": title }, children));
  const named = ([value, source]) =>
    [" ", el("span", { class: "need" }, button(mark(value, view.lost), () => show(value), { class: "bare" }), ` from message ${source}`)];
  const refusal = el("p", { class: "warning" },
    `No view fits the budget of ${count(exhibit.budget)} tokens: the system prompt and tools take ${count(exhibit.fixed_tokens)}, ` +
    "and the newest request cannot be cut to fit beside them. Nothing would be sent. Try a larger --budget.");
  return [
    el("p", { id: "readout", class: "callout" }, `Turn ${count(turn.number)} of ${count(exhibit.all_turns)}. `,
      view.refused ? "It cannot fit the budget. " : view.cut && "A new cut was made. ",
      turn.needed.length ? [`Values lost: ${view.lost.length}. The reply needed:`, ...turn.needed.flatMap(named)] : "No value is at stake."),
    el("div", { class: "pair" },
      pane("original", `Original: ${count(original.tokens)} tokens`, cards(placesOf(original), true)),
      view.refused ? pane("view", `No view under ${strategy}`, refusal) : pane("view", `View under ${strategy}: ${count(view.tokens)} tokens`, cards(shown))),
    exhibit.fixed_tokens > 0 && soft(`The system prompt and tools (${count(exhibit.fixed_tokens)} tokens) are counted, never cut, and not shown.`),
    turn.reply.length > 0 && pane("reply", "The logged reply", cards(turn.reply)),
  ].filter(Boolean);
}

// A value is often far down a long history, and far down a long message.
function scrollToValue(pane, value) {
  const marks = (selector) => [...pane.querySelectorAll(selector)].find((each) => each.textContent === value);
  const point = marks(".source mark") ?? marks("mark") ?? pane.querySelector(".source");
  if (point) pane.scrollTop = point.offsetTop - pane.clientHeight / 3;
}

const conversation = el("select", { id: "conversation" }, options(names));
const strategy = el("select", { id: "strategy" }, options(strategies));
const slider = el("input", { type: "range", id: "turn", min: 0 });
const nextLoss = button("Next lost value", () => {
  const own = ownLosses(), here = own.findIndex((loss) => isHere(loss) && loss.value === opened);
  const isLater = (loss) => (loss.conversation - conversation.value || loss.place - slider.value) >= 0;
  openLoss((here < 0 ? own.find(isLater) : own[here + 1]) ?? own[0], strategies[strategy.value]);
}, { id: "next-loss" });
const body = el("div"), coverage = el("p", { class: "soft" });
const exhibit = () => data.exhibits[conversation.value];
const ownLosses = () => losses.filter((loss) => loss.by.includes(strategies[strategy.value]));
const isHere = (loss) => loss.conversation === conversation.selectedIndex && loss.place === Number(slider.value);
let opened; // the value that the reader asked for

function show(value) {
  const { name, turns, all_turns } = exhibit(), turn = turns[slider.value], chosen = strategies[strategy.value];
  const focus = value ?? turn.views[chosen].lost[0] ?? turn.needed[0]?.[0];
  opened = value;
  slider.setAttribute("aria-valuetext", `Turn ${turn.number}`);
  nextLoss.disabled = !ownLosses().length;
  coverage.textContent = `${name}. ` + (turns.length < all_turns ? `${count(turns.length)} of its ${count(all_turns)} turns were replayed. ` : "") +
    (data.exhibits.length < data.conversations ? "This page holds the largest conversations, and every one that lost a value." : "");
  body.replaceChildren(...sideBySide(exhibit(), turn, chosen, focus));
  body.querySelectorAll(".messages").forEach((pane) => scrollToValue(pane, focus));
  remember({ conversation: conversation.selectedIndex, strategy: chosen, place: Number(slider.value), value });
}

function pick(state) {
  conversation.value = state.conversation;
  strategy.value = strategies.indexOf(state.strategy);
  slider.max = exhibit().turns.length - 1;
  // Unless told, the turn in which the strategies lost the most, or else had the most at stake.
  const stakes = exhibit().turns.map((turn) => 100 * Object.values(turn.views).flatMap((view) => view.lost).length + turn.needed.length);
  slider.value = state.place ?? stakes.lastIndexOf(Math.max(...stakes));
  show(state.value);
}

function openLoss(loss, name) {
  pick({ ...loss, strategy: name });
  document.getElementById("explorer").scrollIntoView();
}

const legend = el("div", { id: "colours", class: "legend" },
  el("mark", {}, "kept"), el("mark", { class: "lost" }, "lost"), ["user", "assistant", "tool"].map((role) => swatch(role, role)),
  el("span", { class: "soft sample gone" }, "cut or changed"), el("span", { class: "soft sample made" }, "written by the strategy"));
filled(main, {}, [
  headline(), warnings(), scores(), losses.length > 0 && lossList(),
  section("explorer", "The original beside the view",
    el("div", { class: "controls" }, control("Conversation", conversation), control("Strategy", strategy), control("Turn", slider, "wide"), nextLoss),
    coverage, legend, body),
  el("footer", {}, data.notes.slice(2).map(soft)),
]);
conversation.onchange = () => pick({ conversation: conversation.selectedIndex, strategy: strategies[strategy.value] });
strategy.onchange = slider.oninput = () => show();
const isKnown = data.exhibits[history.state?.conversation] && strategies.includes(history.state.strategy);
pick(isKnown ? history.state : { conversation: losses[0]?.conversation ?? 0, strategy: "record" });
