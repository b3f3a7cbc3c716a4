// One machine over builds: a strip for each op, and under it one for each finding.
"use strict";

function findingLane(track, finding) {
  const target = { track: track.id, id: finding.example, build: track.builds[finding.last].name };
  const label = [link("case", target, finding.title), !finding.report && [" ", novelty("")], finding.intermittent && [" ", tag("intermittent")]];
  const describe = (place) => (finding.failed[place] ? ` in ${count(finding.failed[place], "case")}` : "");
  return stripLane(label, finding.verdicts, describe, finding.open ? "finding" : "finding closed");
}

function buildReadout(track, place, ops) {
  const { name, date, gap, changed } = track.builds[place];
  const facts = [date, gap > 0 && `${count(gap, "build")} before it not measured`, changed.length > 0 && `new ${changed.join(" and ")}`];
  return el("p.line",
    el("b", link("build", { track: track.id, build: name }, `${track.package} ${name}`)),
    el("span.muted", joined(facts)),
    ops.map(([op, codes]) => el("span", el("span.muted", op), " ", badge(codes[place]))));
}

async function historyView(params) {
  const track = await loadTrack(params.track);
  const chosen = params.build ? placeOf(track, params.build) : track.builds.length - 1;
  const wanted = (op) => !params.op || op === params.op;
  const ops = track.ops.filter(([op]) => wanted(op));
  const findings = track.findings.filter(({ op }) => wanted(op)).sort((a, b) => b.open - a.open || b.last - a.last);
  const lanes = [
    marksLane(el("span.muted", "Changes besides the build"), track.builds.map(({ changed }) => changed.join(", "))),
    ops.map(([op, codes]) => [
      stripLane(el("b", op), codes, undefined, "op"),
      findings.filter((finding) => finding.op === op).map((finding) => findingLane(track, finding)),
    ]),
  ].flat(3);
  const tab = (op, text) => el("a", { href: address("history", { track: track.id, op }), "aria-current": (params.op ?? "") === op && "true" }, text);
  const changes = track.changes.filter(({ op }) => wanted(op.split(" ")[0]));
  const [sure, unsure] = [true, false].map((kind) => changes.filter((change) => change.sure === kind));
  const row = (change) => changeRow(track, change, false);
  const page = [
    heading([link("", {}, "Overview")], track.name, track.device, `${count(track.builds.length, `${track.line} build`)} of ${track.package}`),
    warnings(track),
    el("nav.tabs", { "aria-label": "Ops" }, tab("", "All ops"), track.ops.map(([op]) => tab(op, op))),
    timeline({ view: "history", params, builds: track.builds, lanes, chosen, readout: (place) => buildReadout(track, place, ops) }),
    legend([...ops.map(([, codes]) => codes), ...findings.map(({ verdicts }) => verdicts)].flat(), track.builds.some(({ gap }) => gap)),
    section("Changes", sure.length ? shortened(sure, 20, row) : el("p.muted", "None."),
      unsure.length > 0 && folded(count(unsure.length, "unconfirmed step"), () => unsure.map(row))),
    el("p", link("build", { track: track.id, build: track.build }, `Every case on ${track.build}`)),
  ];
  return { title: track.name, page };
}
