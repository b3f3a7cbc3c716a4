// Machines against ops, and what has changed lately.
"use strict";

const MAIN_NEWS = 3; // the sections that are always shown

function overviewCell(series, op) {
  const cell = series.cells.find((each) => each.op === op);
  if (!cell) return el("td", el("div.cell.unmeasured", el("span.op", op), badge("unmeasured")));
  const arrow = DIRECTION_SIGNS[cell.direction];
  const strip = shape("svg", { width: 7 * cell.strip.length, height: 14, "aria-hidden": "true" },
    cell.strip.map((code, at) => verdictBar(code, 7 * at, 7, 14, "", isRepeated(cell.strip, at))));
  return el("td", el("a.cell", { class: `${cell.verdict}${cell.new ? " new" : ""}`, href: address("history", { track: series.id, op }) },
    el("span.op", op),
    el("span.lead", badge(cell.verdict), cell.emulated && tag("emulated")),
    cell.findings && el(cell.new ? "strong" : "span", cell.findings),
    el("span.muted", cell.cases),
    cell.notes.map((note) => el("span.caveat", note)),
    el("span.foot", cell.strip.length > 1 && strip,
      el("span.trend", { class: cell.direction }, arrow && `${arrow} `, cell.trend))));
}

function overviewRow(series) {
  const others = site.series.filter((each) => !each.main && each.machine === series.machine && each.host === series.host);
  return el("tr",
    el("th", { scope: "row" },
      el("p.build", link("build", { track: series.id, build: series.build }, `${series.package} ${series.build}`)),
      el("p", link("history", { track: series.id }, series.name)),
      el("p.muted", joined([series.device, el("time", series.date)])),
      others.length > 0 && el("p.muted", "also ", joined(others.map((each) => link("history", { track: each.id }, `${each.kind} builds`)))),
      warnings(series)),
    site.ops.map((op) => overviewCell(series, op)));
}

function newsItem(change) {
  const series = site.series[change.series];
  const odd = change.label !== change.direction || change.direction === "intermittent";
  return el("div.item", { class: change.sure ? change.direction : "changed" },
    el("p", link("case", { track: series.id, id: change.example, build: change.build }, el("b", change.op), " ", change.title),
      odd && [" ", tag(change.label)]),
    el("p.muted", joined([el("span.span", change.span), change.cases, series.name])),
    change.caveats.map((text) => el("p.caveat", text)));
}

function newsList(changes, total, limit) {
  return [
    shortened(changes, limit, newsItem),
    total > changes.length && el("p.muted", `${total - changes.length} more are in the machines' histories.`),
  ];
}

function overviewView() {
  const allSeries = site.series.filter((series) => series.main);
  const [problems, unread] = site.problems;
  const page = [
    heading([], "The newest build on each machine"),
    unread > 0 && el("div.notice", folded(`⚠ ${count(unread, "part")} of the results could not be read, and ${unread === 1 ? "is" : "are"} left out`,
      () => el("ul", problems.map((text) => el("li", text))))),
    el("table.matrix",
      el("thead", el("tr", el("td"), site.ops.map((op) => el("th", { scope: "col" }, op)))),
      el("tbody", allSeries.map(overviewRow))),
    el("div.news", site.news.slice(0, MAIN_NEWS).map(([name, changes, total]) => section(
      [name, total > 0 && el("span.number", `${total}`)],
      total ? newsList(changes, total, 3) : el("p.muted", `Nothing in the newest ${site.recent} builds.`)))),
    site.news.slice(MAIN_NEWS).map(([name, changes, total]) => total > 0 && folded(
      [name, el("span.number", `${total}`)], () => newsList(changes, total, Infinity))),
  ];
  return { title: "Overview", page };
}
