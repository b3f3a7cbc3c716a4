// Known reports and workarounds, each with the machines that it concerns.
"use strict";

// Each state's look, borrowed from a verdict, and its sign.
const STATES = {
  "affected": ["wrong", "✕"],
  "breaks something else": ["wrong", "✕"],
  "does not help": ["wrong", "✕"],
  "same symptom": ["imprecise", "?"],
  "needed": ["imprecise", "!"],
  "fixed since": ["right", "✓"],
  "not needed": ["right", "✓"],
  "never seen": ["unsupported", "○"],
};

function standingLine(standing) {
  const series = site.series[standing.series];
  const text = signed(...(STATES[standing.state] ?? ["unmeasured", "–"]), standing.text);
  return el("p.standing",
    standing.example ? caseLink(series, standing.example, standing.build, text) : text,
    el("span.muted", joined([series.name, standing.note])));
}

function reportRow({ name, title, url, scope, workarounds, standings, passes }) {
  const cures = workarounds.length > 0 && ["workaround: ", joined(workarounds.map(workaroundLink), ", ")];
  return el("tr", { class: here().params.report === name && "target" },
    el("th", { scope: "row" }, el("p", title), el("p.muted", joined(scope)), el("p.muted", joined([outward(url, name) ?? name, cures]))),
    el("td", standings.map(standingLine),
      passes.length > 0 && el("p.muted", `It is not about ${passes.map((number) => site.series[number].name).join(", ")}, where its cases pass.`)));
}

function workaroundRow({ name, summary, standings }) {
  return el("tr",
    el("th", { scope: "row" }, el("p", workaroundLink(name)), el("p.muted", summary)),
    el("td", standings.length ? standings.map(standingLine) : el("p.muted", "No machine has run it.")));
}

async function knownView() {
  const { reports, workarounds } = await load("known");
  const reportTable = (concerns) => {
    const rows = reports.filter(({ standings }) => standings.length > 0 === concerns).map(reportRow);
    return rows.length ? table("plain.pairs", ["Report", "Machines"], rows) : el("p.muted", "None.");
  };
  const page = [
    heading([], "Known faults", "A report is about one library, some devices and some versions. Its cases run on every machine."),
    section("Reports that concern these machines", reportTable(true)),
    section("Workarounds", table("plain.pairs", ["Workaround", "Machines"], [...workarounds].sort((a, b) => b.standings.length - a.standings.length).map(workaroundRow))),
    section("Reports about other libraries and devices", reportTable(false)),
  ];
  return { title: "Known faults", page };
}
