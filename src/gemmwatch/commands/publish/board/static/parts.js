// What the views are made of. Text only ever enters the page as text nodes.
"use strict";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== undefined && value !== null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

// el("a.quiet", {href}, "text"). The attributes may be left out, and empty children are.
function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const names = [...classes, attributes.class].filter(Boolean).join(" ") || null;
  return fill(document.createElement(tag), { ...attributes, class: names }, children);
}

function shape(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function address(view, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value);
  const query = `${new URLSearchParams(given)}`.replace(/%(2F|3A|2C|3D)/g, decodeURIComponent);
  return `#/${view}${query && "?"}${query}`;
}

const link = (view, params, ...children) => el("a", { href: address(view, params) }, children);
const outward = (href, text) => (/^https?:\/\//.test(href) ? el("a", { href, rel: "noreferrer" }, text) : null);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const figure = (value) => (value >= 1e5 ? value.toExponential(0).replace("+", "") : `${+value.toPrecision(3)}`);
const joined = (parts, by = " · ") => parts.filter(Boolean).flatMap((part, at) => (at ? [by, part] : [part]));

// It may break after any comma, so that it fits a phone.
const caseId = (id) => el("code.id", id.split(/(?<=[,:/])/).map((part) => [part, el("wbr")]));

function duration(seconds) {
  const units = [["s", 1], ["ms", 1e-3], ["µs", 1e-6], ["ns", 1e-9]];
  const [unit, size] = units.find(([, each]) => seconds >= each * 0.9995) ?? units.at(-1);
  return seconds ? `${figure(seconds / size)} ${unit}` : "0";
}

const spread = ({ low, high, median }) => `±${((50 * (high - low)) / median).toFixed(1)}%`;

function verdictOf(key) {
  const [name, sign, label] = site.verdicts[key] ?? site.verdicts.find(([each]) => each === key);
  return { name, sign, label, failed: ["wrong", "crashed", "imprecise"].includes(name) };
}

function badge(key) {
  const { name, sign, label } = verdictOf(key);
  return el("span.verdict", { class: name }, el("span.sign", { "aria-hidden": "true" }, sign), label);
}

const tag = (text, kind) => el("span.tag", { class: kind }, text);
const novelty = (report) => (report ? tag("known") : tag("new", "alarm"));

function heading(trail, title, ...facts) {
  return el("div.heading",
    trail.length > 0 && el("p.trail", joined(trail, " / ")),
    el("h1", title),
    el("p.muted", joined(facts)));
}

const section = (title, ...children) => el("section", el("h2", title), children);

// Its contents are made when it is first opened.
function folded(summary, contents) {
  const details = el("details", el("summary", summary));
  details.addEventListener("toggle", () => fill(details, {}, [contents()]), { once: true });
  return details;
}

function shortened(items, limit, draw) {
  const rest = items.slice(limit);
  return [items.slice(0, limit).map(draw), rest.length > 0 && folded(`${rest.length} more`, () => rest.map(draw))];
}

function table(kind, head, rows) {
  return el("div.scroll", { tabindex: "0" }, el(`table.${kind}`,
    el("thead", el("tr", head.map((text) => el("th", { scope: "col" }, text)))),
    el("tbody", rows)));
}

// A search box over a long list. `draw` gets at most a screenful or two, until all are asked for.
function searchable(items, textOf, draw, start = "") {
  const results = el("div");
  const box = el("input", { type: "search", "aria-label": "Filter", placeholder: "Filter, as in: bf16 bias=1", value: start });
  const show = (limit) => {
    const words = box.value.toLowerCase().split(/\s+/);
    const found = items.filter((item) => words.every((word) => textOf(item).toLowerCase().includes(word)));
    const more = found.length > limit && el("button", { click: () => { show(Infinity); box.focus(); } }, "Show all");
    results.replaceChildren(draw(found.slice(0, limit)), el("p.muted", { role: "status" }, count(found.length, "case"), " ", more));
  };
  box.addEventListener("input", () => show(50));
  show(50);
  return [box, results];
}

function command(text) {
  const code = el("code", text);
  const copy = () => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(text);
  };
  return el("div.command", code, el("button", { click: copy, "aria-label": "Copy the command" }, "Copy"));
}

const DIRECTION_SIGNS = { broken: "✕", added: "✕", removed: "–", intermittent: "?", slower: "▲", fixed: "✓", faster: "▼", changed: "→" };

function changeLabel(change) {
  const kind = change.sure ? change.direction : "changed";
  return el("span.direction", { class: kind },
    el("span", { "aria-hidden": "true" }, DIRECTION_SIGNS[change.direction]), " ", change.label[0].toUpperCase() + change.label.slice(1), !change.sure && "?");
}

function nextSteps(change) {
  return [
    change.caveats.map((text) => el("p.caveat", text)),
    change.commands.map(command),
  ];
}

function changeRow(series, change, ofOneCase) {
  const target = { track: series.id, id: change.example, build: change.build };
  const title = ofOneCase ? change.title : link("case", target, `${change.op}: ${change.title}`);
  return el("div.change",
    el("div", changeLabel(change), el("p.span", change.span)),
    el("div",
      el("p", title),
      el("p.muted", joined([!ofOneCase && change.cases, change.detail, change.report, outward(change.link, "upstream commits")])),
      ofOneCase ? nextSteps(change) : change.caveats.map((text) => el("p.caveat", text))));
}

function warnings(series) {
  const stopped = series.overdue && Date.now() > Date.parse(series.overdue);
  return [stopped && el("p.stopped", "⚠ ", series.silence), series.lag && el("p.caveat", series.lag)];
}
