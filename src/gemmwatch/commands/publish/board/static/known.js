// Known reports and workarounds against machines.
"use strict";

// Each state's look, borrowed from a verdict, and its sign.
const STATES = {
  "affected": ["wrong", "✕"],
  "breaks something else": ["wrong", "✕"],
  "does not help": ["wrong", "✕"],
  "needed": ["imprecise", "!"],
  "fixed since": ["right", "✓"],
  "not needed": ["right", "✓"],
  "never seen": ["unsupported", "○"],
  "not tested": ["unmeasured", "–"],
};

function standingCell(series, cell) {
  const [kind, sign] = STATES[cell.state];
  const text = el("span.verdict", { class: kind }, el("span.sign", { "aria-hidden": "true" }, sign), cell.text);
  return el("td", el("span.machine.muted", series.name), cell.example ? link("case", { track: series.id, id: cell.example }, text) : text, el("p.muted", cell.note));
}

async function knownView() {
  const known = await load("known");
  const allSeries = known.series.map((number) => site.series[number]);
  const gravity = ({ cells }) => Math.min(...cells.map(({ state }) => Object.keys(STATES).indexOf(state)));
  const against = (what, items, about) => table("plain.standings", [what, ...allSeries.map(({ name }) => name)],
    [...items].sort((a, b) => gravity(a) - gravity(b)).map((item) =>
      el("tr", el("th", { scope: "row" }, about(item)), item.cells.map((cell, at) => standingCell(allSeries[at], cell)))));
  const page = [
    heading([], "Known faults", "Each report's own cases run on every machine, whichever one it was found on."),
    against("Report", known.reports, ({ name, title, url, workarounds }) => [
      el("p", title),
      el("p.muted", joined([outward(url, name) ?? name, workarounds.length > 0 && `workaround: ${workarounds.join(", ")}`])),
    ]),
    section("Workarounds", against("Workaround", known.workarounds, ({ name, reports }) => [
      el("p", el("code", name)),
      reports.length > 0 && el("p.muted", `for ${reports.join(", ")}`),
    ])),
  ];
  return { title: "Known faults", page };
}
