// One machine over builds: a strip for each op, and under it one for each finding.
"use strict";

function findingLane(series, finding) {
  const target = { track: series.id, id: finding.example, build: series.builds[finding.last].name };
  const label = [link("case", target, finding.title), !finding.report && [" ", novelty("")], finding.intermittent && [" ", tag("intermittent")]];
  const describe = (place) => (finding.failed[place] ? ` in ${count(finding.failed[place], "case")}` : "");
  return stripLane(label, finding.verdicts, describe, finding.open ? "finding" : "finding closed");
}

function buildReadout(series, place, ops) {
  const { name, date, gap, changed } = series.builds[place];
  const facts = [date, gap > 0 && `${count(gap, "build")} before it not measured`, changed.length > 0 && `new ${changed.join(" and ")}`];
  return el("p.line",
    el("b", link("build", { track: series.id, build: name }, `${series.package} ${name}`)),
    el("span.muted", joined(facts)),
    ops.map(([op, codes]) => el("span", el("span.muted", op), " ", badge(codes[place]))));
}

async function historyView(params) {
  const series = await loadSeries(params.track);
  const chosen = params.build ? placeOf(series, params.build) : series.builds.length - 1;
  const wanted = (op) => !params.op || op === params.op;
  const ops = series.ops.filter(([op]) => wanted(op));
  const findings = series.findings.filter(({ op }) => wanted(op)).sort((a, b) => b.open - a.open || b.last - a.last);
  const lanes = [
    marksLane(el("span.muted", "Changes besides the build"), series.builds.map(({ changed }) => changed.join(", "))),
    ops.map(([op, codes]) => [
      stripLane(el("b", op), codes, undefined, "op"),
      findings.filter((finding) => finding.op === op).map((finding) => findingLane(series, finding)),
    ]),
  ].flat(3);
  const tab = (op, text) => el("a", { href: address("history", { track: series.id, op }), "aria-current": (params.op ?? "") === op && "true" }, text);
  const changes = series.changes.filter(({ op }) => wanted(op.split(" ")[0]));
  const [sure, unsure] = [true, false].map((kind) => changes.filter((change) => change.sure === kind));
  const row = (change) => changeRow(series, change, false);
  const page = [
    heading([link("", {}, "Overview")], series.name, series.device, `${count(series.builds.length, `${series.kind} build`)} of ${series.package}`),
    warnings(series),
    el("nav.tabs", { "aria-label": "Ops" }, tab("", "All ops"), series.ops.map(([op]) => tab(op, op))),
    timeline({ view: "history", params, builds: series.builds, lanes, chosen, readout: (place) => buildReadout(series, place, ops) }),
    legend([...ops.map(([, codes]) => codes), ...findings.map(({ verdicts }) => verdicts)].flat(), series.builds.some(({ gap }) => gap)),
    section("Changes", sure.length ? shortened(sure, 20, row) : el("p.muted", "None."),
      unsure.length > 0 && folded(count(unsure.length, "unconfirmed step"), () => unsure.map(row))),
    el("p", link("build", { track: series.id, build: series.build }, `Every case on ${series.build}`)),
  ];
  return { title: series.name, page };
}
