// Each machine's latest build, the worst first, with what is wrong in it; and what has changed lately.
"use strict";

const MAIN_NEWS = 3; // the sections that are shown even if they are empty
const NAMED_FINDINGS = 4;

function opCell(series, cell) {
  const arrow = DIRECTION_SIGNS[cell.direction];
  const strip = shape("svg", { width: 6 * cell.strip.length, height: 14, "aria-hidden": "true" },
    cell.strip.map((code, at) => verdictBar(code, 6 * at, 6, 14, isRepeated(cell.strip, cell.breaks, at))));
  return el("a.cell", { class: cell.verdict, href: address("history", { track: series.id, op: cell.op }) },
    el("span.lead", el("code", cell.op), cell.strip.length > 1 && strip),
    el("span", badge(cell.verdict), cell.emulated && [" ", tag("emulated")]),
    el("span.muted", cell.cases),
    cell.notes.map((note) => el("span.caveat", note)),
    el("span.trend", { class: cell.direction }, arrow && `${arrow} `, cell.trend));
}

function shownFinding(series, finding) {
  return el("div.shown", badge(finding.verdict), el("div",
    el("p", caseLink(series, finding.example, finding.build, [el("b", finding.op), " ", finding.title]), " ", novelty(finding.report)),
    el("p.muted", finding.size > 1 && `${count(finding.size, "case")}, such as `, caseId(finding.example)),
    finding.build !== series.build && el("p.caveat", `on ${finding.build}, and not rechecked since`)));
}

function machineCard(series, number) {
  const others = site.series.filter((each, at) => !site.main.includes(at) && each.machine === series.machine && each.host === series.host);
  return el("article.machine",
    el("div",
      el("h2", buildLink(series, series.build)),
      series.kernels && el("p", el("code", series.kernels)),
      el("p", link("history", { track: series.id }, series.name)),
      el("p.muted", joined([series.device, el("time", series.date)])),
      others.length > 0 && el("p.muted", "also ", joined(others.map((each) => link("history", { track: each.id }, `${each.kind} builds`)))),
      warnings(series)),
    el("div",
      shortened(`findings${number}`, series.shown, NAMED_FINDINGS, (finding) => shownFinding(series, finding)),
      series.cells.length ? el("div.cells", series.cells.map((cell) => opCell(series, cell))) : el("p.muted", "No case could run.")));
}

function newsItem(change) {
  const series = site.series[change.series];
  return el("div.item", { class: changeKind(change) },
    el("p", changeLink(series, change, el("b", change.op), " ", change.title), change.label !== change.direction && [" ", tag(change.label)]),
    el("p.muted", joined([el("span.span", change.span), change.cases, series.name])),
    el("p.muted", change.size > 1 && "such as ", caseId(change.example)),
    caveats(change));
}

function newsSection([name, changes, total], at) {
  if (!total) return at < MAIN_NEWS && section(name, el("p.muted", `Nothing in the latest ${site.recent} builds.`));
  return section([name, el("span.number", `${total}`)],
    shortened(`news${at}`, changes, 3, newsItem),
    total > changes.length && el("p.muted", `${total - changes.length} more are in the machines' histories.`));
}

function overviewView() {
  const [problems, unread] = site.problems;
  const page = [
    heading([], "The latest build on each machine"),
    unread > 0 && el("div.notice", folded("unread", `⚠ ${count(unread, "part")} of the results could not be read, and ${unread === 1 ? "is" : "are"} left out`,
      () => el("ul", problems.map((text) => el("li", text))))),
    site.main.map((number) => machineCard(site.series[number], number)),
    el("div.news", site.news.map(newsSection)),
  ];
  return { title: "Overview", page };
}
