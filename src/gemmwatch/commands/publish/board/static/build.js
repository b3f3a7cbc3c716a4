// One build on one machine: its findings, its times, every case, and its environment.
"use strict";

function caseTable(series, build, rows) {
  const timed = rows.some(({ median }) => median);
  const line = (row) => el("tr",
    el("td", link("case", { track: series.id, id: row.id, build }, caseId(row.id)),
      row.workaround && [" ", tag(`with ${row.workaround}`)], row.emulated && [" ", tag("emulated")],
      row.cliff && [" ", tag(`${figure(row.cliff.ratio)}× slower than an equal form`, "alarm")]),
    el("td", badge(row.verdict)),
    timed && [row.median && duration(row.median), row.median && spread(row), row.median && figure(row.tflops)].map((text) => el("td.figure", text)),
    el("td.figure", row.error !== null && `${figure(row.error)}×`));
  return table("plain.figures", ["Case", "Verdict", ...(timed ? ["Time", "95% interval", "TFLOP/s"] : []), "Error"], rows.map(line));
}

function findingBlock(series, place, finding, rows) {
  const summary = [badge(finding.verdicts[place]), " ", el("b", finding.op), " ", finding.title, " ", novelty(finding.report), " ", el("span.muted", count(rows.length, "case"))];
  const example = rows.find(({ id }) => id === finding.example) ?? rows[0];
  return folded(summary, () => [
    el("p", caseId(example.id)),
    cellDetails(series, {}, example, false),
    searchable(rows, ({ id }) => id, (some) => caseTable(series, series.builds[place].name, some)),
  ]);
}

async function buildView(params) {
  const series = await loadSeries(params.track);
  const place = placeOf(series, params.build);
  const build = await loadBuild(series, place);
  const rows = [...build.rows].sort(([a], [b]) => a - b).map(([, row]) => row);
  const { name, date } = series.builds[place];
  const neighbour = (at, text) => series.builds[at] && link("build", { track: series.id, build: series.builds[at].name }, text(series.builds[at].name));
  const tally = (op) => {
    const ran = rows.filter((row) => row.op === op && !row.workaround && verdictOf(row.verdict).name !== "unsupported");
    const failed = site.verdicts.map(([kind], code) => [kind, verdictOf(code).failed && ran.filter(({ verdict }) => verdict === code).length])
      .filter(([, number]) => number).map(([kind, number]) => `${number} ${kind}`).join(", ");
    return [el("span.muted", failed && `${failed} of `, count(ran.length, "case")), ran.some(({ emulated }) => emulated) && tag("emulated")];
  };
  const findings = build.findings.map(([number, variants]) => [series.findings[number], variants.map((each) => build.rows.get(each))])
    .sort(([a], [b]) => Boolean(a.report) - Boolean(b.report) || a.verdicts[place] - b.verdicts[place]);
  const timedIds = new Set(rows.filter(({ median }) => median).map(({ id }) => id));
  const changes = series.changes.filter((change) => change.place === place && change.sure);
  const textOf = (row) => `${row.id} ${row.workaround} ${verdictOf(row.verdict).label}`;
  const page = [
    heading([link("", {}, "Overview"), link("history", { track: series.id, build: name }, series.name)], `${series.package} ${name}`,
      series.device, date, neighbour(place - 1, (other) => `← ${other}`), neighbour(place + 1, (other) => `${other} →`)),
    el("div.cells", series.ops.map(([op, codes]) => el("div.cell", { class: verdictOf(codes[place]).name }, el("b", op), el("span.lead", badge(codes[place])), el("span.line", tally(op))))),
    findings.length > 0 && section("Findings", el("div.findings", findings.map(([finding, its]) => findingBlock(series, place, finding, its)))),
    changes.length > 0 && section("What changed in this build", shortened(changes, 8, (change) => changeRow(series, change, false))),
    timedIds.size > 0 && section("Speed", caseTable(series, name, rows.filter(({ id }) => timedIds.has(id)))),
    section("Environment", build.environments.map((facts) => el("dl", facts.map(([term, value]) => [el("dt", term), el("dd", value)])))),
    section("Every case", searchable(rows, textOf, (some) => caseTable(series, name, some))),
  ];
  return { title: `${series.package} ${name} on ${series.name}`, page };
}
