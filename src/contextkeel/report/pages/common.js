"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");

// Strings become text nodes. Nothing here is ever parsed as HTML.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}
// On Back a browser would restore a control's value, and not what the page drew for it.
const el = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), ["select", "input"].includes(tag) ? { autocomplete: "off", ...attributes } : attributes, children);
const section = (id, title, ...children) => el("section", { id }, el("h2", {}, title), ...children);
const soft = (text) => el("p", { class: "soft" }, text);
const control = (name, input, kind = "") => el("label", { class: kind }, el("span", { class: "soft" }, name), input);
const options = (names) => names.map((name, index) => el("option", { value: index }, name));

const swatch = (colour, name) =>
  el("span", { class: "soft" }, el("span", { class: "swatch", style: `background:var(--${colour})` }), name);
const button = (label, onclick, attributes = {}) => Object.assign(el("button", { type: "button", ...attributes }, label), { onclick });
const warnings = () => data.warnings.map((text) => el("p", { class: "warning" }, text));

// What was picked comes back with the page. Browsers limit how often this is stored, so pointing and sliding do not.
let remembered = null;
const remember = (state) => (remembered = state);
for (const kind of ["change", "click"]) addEventListener(kind, () => history.replaceState(remembered, ""));

// Paths differ at their end, and a picker shows only the start.
function shortNames(names) {
  const ends = names.map((name) => name.split(/[\\/]/).at(-1));
  return new Set(ends).size === new Set(names).size ? ends : names;
}

const count = (number) => Math.round(number).toLocaleString("en-US");
const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
function cost(amount) {
  if (data.unit === "relative") return `${count(amount)} units`;
  const digits = amount >= 1 || !amount ? 2 : amount >= 0.0001 ? 4 : 6;
  const rounded = Number(amount.toFixed(digits)); // as the terminal rounds it
  return `$${rounded.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

function meter(share, colour, scale = 1, digits = 1) {
  const bar = el("span", { style: `width:${(100 * share) / scale}%;background:var(--${colour})` });
  return el("div", { class: "meter" }, el("span", {}, percent(share, digits)), el("span", { class: "track" }, bar));
}

// A header that starts with > is a column of figures.
function table(headers, rows) {
  const kind = (column) => ({ class: headers[column].startsWith(">") ? "figure" : "" });
  const names = headers.map((name) => name.replace(">", ""));
  const head = names.map((name, column) => el("th", { scope: "col", ...kind(column) }, name));
  const cell = (content, column) => el("td", { ...kind(column), "data-name": names[column] }, content);
  const body = rows.map((row) => el("tr", {}, row.map(cell)));
  return el("div", { class: "scrolls" }, el("table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, body)));
}

