// One machine over builds: a strip for each op, and under it one for each finding.
"use strict";

function findingLane(series, finding, changes) {
  const label = [
    caseLink(series, finding.example, series.builds[finding.last].name, finding.title),
    !finding.report && [" ", novelty("")], finding.intermittent && [" ", tag("intermittent")],
  ];
  const own = changes.filter((change) => change.finding[1] === finding.title);
  const describe = (place) => (finding.failed[place] ? ` in ${count(finding.failed[place], "case")}` : "");
  return stripLane(label, finding.verdicts, breaksAmong(own), describe, finding.open ? "finding" : "finding closed");
}

// A failure decides an op's verdict, however little else was measured.
const partly = (series, op, codes, place) => (series.builds[place].partial.includes(op) && verdictOf(codes[place]).failed ? ", partly measured" : "");

function opLanes(series, op, codes) {
  const changes = series.changes.filter((change) => change.finding[0] === op);
  const findings = series.findings.filter((each) => each.op === op).sort((a, b) => b.open - a.open || b.last - a.last || b.urgency - a.urgency);
  return [
    stripLane(el("b", op), codes, breaksAmong(changes), (place) => partly(series, op, codes, place), "op"),
    ...findings.map((finding) => findingLane(series, finding, changes)),
    stepsLane("steps in time", changes),
  ];
}

function buildReadout(series, place, ops) {
  const { name, date, gap, changed } = series.builds[place];
  const facts = [date, gap > 0 && `${count(gap, "build")} before it not measured`, changed.length > 0 && `${changed.join(" and ")} changed`];
  return el("p.line",
    el("b", buildLink(series, name)),
    el("span.muted", joined(facts)),
    ops.map(([op, codes]) => el("span", el("span.muted", op), " ", badge(codes[place]), partly(series, op, codes, place))));
}

async function historyView(params) {
  const series = await loadSeries(params.track);
  const chosen = placeOf(series, params.build);
  const ops = series.ops.filter(([op]) => !params.op || op === params.op);
  if (params.op && !ops.length) throw new Trouble(`${series.name} has run no case of ${params.op}.`);
  const lanes = [
    marksLane(el("span.muted", "Changes besides the build"), series.builds.map(({ changed }) => changed.join(", "))),
    ...ops.flatMap(([op, codes]) => opLanes(series, op, codes)),
  ];
  const tab = (op, text) => variantLink({ op }, (params.op ?? "") === op, text);
  const changes = series.changes.filter(({ finding }) => !params.op || finding[0] === params.op);
  const [sure, unsure] = [true, false].map((kind) => changes.filter((change) => change.sure === kind));
  const row = (change) => changeRow(change, changeLink(series, change, changeTitle(change)), changeExample(series, change));
  const page = [
    heading([toOverview()], series.name, series.device, `${count(series.builds.length, `${series.kind} build`)} of ${series.package}`),
    warnings(series),
    el("nav.tabs", { "aria-label": "Ops" }, tab("", "All ops"), series.ops.map(([op]) => tab(op, op))),
    timeline({ builds: series.builds, lanes, chosen, readout: (place) => buildReadout(series, place, ops) }),
    section("Changes", sure.length ? shortened("changes", sure, 20, row) : el("p.muted", "None."),
      unsure.length > 0 && folded("unsure", count(unsure.length, "unconfirmed step"), () => unsure.map(row))),
    el("p", link("build", { track: series.id, build: series.build }, `Every case on ${series.build}`)),
  ];
  return { title: series.name, page };
}
