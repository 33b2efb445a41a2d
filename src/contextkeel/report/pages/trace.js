const places = (runs) => runs.flatMap(([first, length]) => Array.from({ length }, (_, step) => first + step));
const clock = (turn) => turn.time.slice(0, 19).replace("T", " ");
const isQuiet = (role) => role === "system" || role === "schemas";

function marked(text) {
  return data.why ? text.split(data.why).flatMap((part, n) => [n > 0 && el("mark", {}, data.why), part]) : [text];
}

function card([role, label, message, text, clipped, holds], kind) {
  const state = { gone: "not in the view, or changed", made: "written or changed by contextkeel" }[kind];
  const title = [label, message !== null && `message ${message}`, state, holds && "holds the text"].filter(Boolean).join(" · ");
  const body = [el("pre", {}, holds ? marked(text) : text), clipped > 0 && soft(`${count(clipped)} more characters are left off this page.`)];
  const attributes = { class: `message ${kind} ${holds ? "holds" : ""}`, style: `border-color:var(--${role})` };
  // A long prompt that is the same on both sides would push the difference out of sight.
  if (isQuiet(role) && !holds && text.length > 400) return el("details", attributes, el("summary", { class: "soft" }, title), body);
  return el("article", attributes, el("div", { class: "soft" }, title), body);
}

function pane(id, title, cards) {
  const messages = el("div", { id, class: "messages", tabindex: 0, role: "region", "aria-label": title }, cards);
  const holds = messages.querySelector(".holds") !== null;
  const finding = data.why && el("mark", { class: holds ? "" : "lost" }, holds ? "holds the text" : "lacks the text");
  return el("div", {}, el("h3", {}, `${title} `, finding), messages);
}

function sideBySide(conversation, turn) {
  const original = places(turn.original), view = places(turn.view ?? []);
  const cards = (own, other, kind) => {
    const shared = new Set(other);
    return own.map((place) => card(conversation.sections[place], shared.has(place) ? "" : kind));
  };
  const calls = turn.calls.map((call) => call.purpose + (call.http_status ? ` (${call.http_status})` : ""));
  const happened = turn.happened.length ? `In this turn: ${turn.happened.join(", ")}.` : "No new cut and no trouble.";
  return [
    el("p", { id: "readout", class: "callout" }, `Turn ${count(turn.turn)} of ${count(conversation.all_turns)}, ${clock(turn)}. ${happened}`,
      calls.length > 0 && ` Calls: ${calls.join(", ")}.`),
    el("div", { class: "pair" },
      pane("original", "Original: what the client sent", cards(original, view, "gone")),
      pane("view", "View: what the model saw", turn.view ? cards(view, original, "made") : soft("Nothing was sent."))),
  ];
}

function scrollToPoint(pane) {
  const point = pane.querySelector("mark") ?? pane.querySelector(".holds") ?? pane.querySelector(".gone, .made");
  pane.scrollTop = point ? point.offsetTop - (point.matches("mark") ? pane.clientHeight / 3 : 8) : pane.scrollHeight;
}

function figures() {
  const { conversations, turns, cuts, notes, recalls, retries } = data.totals;
  const shown = { Conversations: count(conversations), Turns: count(turns), "Cuts, notes": `${count(cuts)}, ${count(notes)}`,
    "Recalls, retries": `${count(recalls)}, ${count(retries)}`, Cost: cost(data.totals.cost) };
  return el("dl", { class: "figures" }, Object.entries(shown).map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));
}

function explorer() {
  const names = data.conversations.map((each) =>
    [`${each.conversation}`, each.tenant, each.model.slice(0, 60), `${count(each.all_turns)} turns`, clock(each.turns[0])].filter(Boolean).join(" · "));
  const picker = el("select", { id: "conversation" }, options(names));
  const slider = el("input", { type: "range", id: "turn", min: 0 });
  const nextCut = el("button", { id: "next-cut", type: "button" }, "Next cut");
  const story = el("div"), pair = el("div"), list = el("div"), coverage = el("p", { class: "soft" });
  const conversation = () => data.conversations[picker.value];
  const placeOf = (number) => conversation().turns.findIndex((turn) => turn.turn === number);
  const cuts = () => conversation().turns.flatMap((turn, place) => (turn.cuts ? [place] : []));

  function show(place) {
    slider.value = place;
    const turn = conversation().turns[place];
    slider.setAttribute("aria-valuetext", `Turn ${turn.turn}`);
    pair.replaceChildren(...sideBySide(conversation(), turn));
    pair.querySelectorAll(".messages").forEach(scrollToPoint);
  }
  function turnButton(number) {
    const button = el("button", { type: "button", style: "white-space:nowrap" }, `Turn ${count(number)}`);
    button.disabled = placeOf(number) < 0;
    button.onclick = () => {
      show(placeOf(number));
      pair.scrollIntoView({ block: "nearest" });
    };
    return button;
  }
  function told({ verdict, steps }) {
    const lines = steps.map((step) => el("p", {}, turnButton(step.turn), " ", step.explanation));
    return [el("p", { id: "verdict", class: "callout" }, el("strong", {}, verdict)), ...lines];
  }

  picker.onchange = () => {
    const { turns, all_turns, story: itsStory } = conversation();
    slider.max = turns.length - 1;
    nextCut.disabled = !cuts().length;
    coverage.textContent = (names.length < data.totals.conversations ? `This page holds ${names.length} of the conversations. ` : "") +
      (turns.length < all_turns ? `It holds ${turns.length} of this one's ${count(all_turns)} turns; --turn adds another.` : "");
    story.replaceChildren(...(itsStory ? told(itsStory) : [el("p", { id: "verdict", class: "callout" }, "It never came.")]));
    list.replaceChildren(table(["Turn", "What happened", ">Messages", ">Tokens in", ">Cached", ">Cost"], turns.map((turn) =>
      [turnButton(turn.turn), turn.happened.join(", "), count(turn.messages ?? 0), count(turn.input_tokens), count(turn.cached_tokens), cost(turn.cost)])));
    const wanted = [data.turn, itsStory?.left_at, itsStory?.steps.at(-1).turn].map(placeOf).find((place) => place >= 0);
    show(wanted ?? cuts().at(-1) ?? turns.length - 1);
  };
  slider.oninput = () => show(Number(slider.value));
  nextCut.onclick = () => show(cuts().find((place) => place > Number(slider.value)) ?? cuts()[0]);

  const controls = el("div", { class: "controls" }, control("Conversation", picker), control("Turn", slider, "wide"), nextCut);
  if (data.why) main.append(section("why", `Where “${data.why}” stood`, story));
  main.append(section("explorer", "The original beside the view", controls, coverage, pair), section("turns", "Turns", list));
  picker.value = names.length - 1;
  picker.onchange();
}

if (!data.why) main.append(figures());
if (data.conversations.length) explorer();
main.append(el("footer", {}, data.remarks.map(soft)));
