// A change between two builds, as a row of a list.
"use strict";

const DIRECTION_SIGNS = { broken: "✕", added: "✕", removed: "–", intermittent: "?", slower: "▲", fixed: "✓", faster: "▼", changed: "→" };

const changeKind = (change) => (change.sure ? change.direction : "changed");
const caveats = (change) => change.caveats.map((text) => el("p.caveat", text));

function changeLabel(change) {
  return el("span.direction", { class: changeKind(change) },
    el("span", { "aria-hidden": "true" }, DIRECTION_SIGNS[change.direction]), " ", change.label[0].toUpperCase() + change.label.slice(1), !change.sure && "?");
}

// The page of the later build lists a change's cases.
function changeLink(series, change, ...text) {
  if (change.size === 1) return caseLink(series, change.example, change.build, text);
  return link("build", { track: series.id, build: change.after, change: change.key, open: change.key }, text);
}

// `body` is what the page has to say of its cases.
function changeRow(change, title, ...body) {
  return el("div.change", { class: here().params.change === change.key && "target" },
    el("div", changeLabel(change), el("p.span", change.span)),
    el("div",
      el("p", title),
      el("p.muted", joined([change.detail, change.report && reportLink(change.report), outward(change.link, "upstream commits")])),
      caveats(change), body));
}

const changeTitle = (change) => `${change.op}: ${change.title}`;

function changeExample(series, change) {
  return el("p.muted", change.size > 1 && [changeLink(series, change, change.cases), ", such as "], caseLink(series, change.example, change.build));
}

// Marks for the steps in time among these changes.
function stepsLane(label, changes) {
  const steps = changes.filter(({ sure, direction }) => sure && ["slower", "faster"].includes(direction));
  const draw = (axis) => steps.filter(({ place }) => place >= axis.places[0]).map(({ place, direction }) => stepMark(direction, axis.middle(place)));
  const tip = (place) => steps.filter((step) => step.place === place).map((step) => `${step.title} in ${step.cases}`).join(", ");
  return steps.length > 0 && { label, kind: "finding steps", height: 20, draw, tip };
}

function stepMark(direction, x) {
  return shape("path", { class: `step ${direction}`, d: direction === "slower" ? `M${x - 5} 11h10l-5-10z` : `M${x - 5} 9h10l-5 10z` });
}

const breaksAmong = (changes) => changes.filter(({ breaks }) => breaks).map(({ place }) => place);
