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

const outward = (href, text) => (/^https?:\/\//.test(href) ? el("a", { href, rel: "noreferrer" }, text) : null);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const figure = (value) => (value >= 1e5 ? value.toExponential(0).replace("+", "") : `${+value.toPrecision(3)}`);
const joined = (parts, by = " · ") => parts.filter(Boolean).flatMap((part, at) => (at ? [by, part] : [part]));
const tag = (text, kind) => el("span.tag", { class: kind }, text);
const section = (title, ...children) => el("section", el("h2", title), children);
const toOverview = () => link("", {}, "Overview");

// It may break after any comma, so that it fits a phone.
const caseId = (id) => el("code.id", id.split(/(?<=[,:/])/).map((part) => [part, el("wbr")]));

function heading(trail, title, ...facts) {
  return el("div.heading",
    trail.length > 0 && el("p.trail", joined(trail, " / ")),
    el("h1", title),
    el("p.muted", joined(facts)));
}

// `key` names it in the address while it is open. Its contents are made when they are first seen.
function folded(key, summary, contents) {
  const details = el("details", { open: openLists().includes(key) && "" }, el("summary", summary));
  const draw = () => details.open && details.children.length === 1 && details.append(el("div", contents()));
  details.addEventListener("toggle", () => {
    draw();
    if (details.isConnected && details.open !== openLists().includes(key)) rememberList(key, details.open);
  });
  draw();
  return details;
}

function shortened(key, items, limit, draw) {
  const rest = items.slice(limit);
  return [items.slice(0, limit).map(draw), rest.length > 0 && folded(key, `${rest.length} more`, () => rest.map(draw))];
}

function table(kind, head, rows) {
  return el("div.scroll", { tabindex: "0" }, el(`table.${kind}`,
    el("thead", el("tr", head.filter(Boolean).map((text) => el("th", { scope: "col" }, text)))),
    el("tbody", rows)));
}

// navigator.clipboard is missing on plain http, where a board is often served.
function copyButton(node, what) {
  const button = el("button", { "aria-label": `Copy the ${what}`, "aria-live": "polite" }, "Copy");
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(node);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => { button.textContent = "Copy"; }, 2000);
  });
  return button;
}

function command(text) {
  const code = el("code", text);
  return el("div.command", code, copyButton(code, "command"));
}

const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
