// One build on one machine: its findings, its changes, its times, its environment and every case.
"use strict";

function caseCell(series, build, row) {
  return el("td", caseLink(series, row.id, build),
    row.workaround && [" ", link("workaround", { name: row.workaround }, tag(`with ${row.workaround}`))],
    row.emulated && [" ", tag("emulated")],
    row.cliff && [" ", tag(`${figure(row.cliff.ratio)}× slower than an equal form`, "alarm")]);
}

function caseTable(series, build, rows) {
  const line = (row) => el("tr", caseCell(series, build, row), el("td", badge(row.verdict)), el("td.figure", row.error !== null && `${figure(row.error)}×`));
  return table("plain.figures", ["Case", "Verdict", "Error"], rows.map(line));
}

// Times of different days differ by chance, so only a change that the history stands by has a colour.
async function speedSection(series, place, build, changes) {
  const timed = new Set([...build.rows.values()].filter(({ median }) => median).map(({ id }) => id));
  const rows = [...build.rows].filter(([, { id }]) => timed.has(id));
  if (!rows.length) return null;
  const at = series.builds.findLastIndex((each, other) => other < place && each.timed);
  const [earlier, before] = at < 0 ? [] : [series.builds[at].name, (await loadBuild(series, at)).rows];
  const steps = new Map(changes.filter(({ direction }) => ["slower", "faster"].includes(direction))
    .flatMap(({ key, direction }) => build.moves[key].map(([id]) => [id, direction])));
  const versus = (row, was) => {
    const retest = row.retests?.find((each) => each.build === earlier);
    const ratio = retest?.ratio.value ?? quotient(series, row, was);
    const step = !row.workaround && steps.get(row.id);
    return [
      el("td.figure", was?.median ? duration(was.median) : was && badge(was.verdict)),
      el("td.figure", retest && [tag(retest.live ? "side by side" : "timed again"), " "], ratio && el(step ? "span.direction" : "span.muted", { class: step }, step && `${DIRECTION_SIGNS[step]} `, factor(ratio))),
    ];
  };
  const shares = rows.some(([, row]) => Number.isFinite(row.roofline));
  const line = ([variant, row]) => el("tr",
    caseCell(series, series.builds[place].name, row),
    el("td.figure", time(row) || badge(row.verdict)),
    before && versus(row, before.get(variant)),
    el("td.figure", row.median && figure(row.tflops)),
    shares && el("td.figure", roofline(row)));
  return section("Speed", table("plain.figures.times", ["Case", "Time", earlier && `On ${earlier}`, earlier && "Ratio", "TFLOP/s", shares && "Of the roofline"], rows.map(line)));
}

function opTally(series, place, build, [op, codes]) {
  const ran = [...build.rows.values()].filter((row) => row.op === op && !row.workaround && verdictOf(row.verdict).name !== "unsupported");
  const failed = site.verdicts.map(([kind], code) => [kind, verdictOf(code).failed && ran.filter(({ verdict }) => verdict === code).length])
    .filter(([, number]) => number).map(([kind, number]) => `${number} ${kind}`).join(", ");
  const [scanned, leftOut] = build.scans[op];
  return el("div.cell", { class: verdictOf(codes[place]).name },
    el("span.lead", el("code", op)),
    el("span", badge(codes[place]), partly(series, op, codes, place), ran.some(({ emulated }) => emulated) && [" ", tag("emulated")]),
    ran.length > 0 && el("span.muted", failed && `${failed} of `, count(ran.length, "case")),
    scanned > 0 && el("span.muted", `${count(scanned, "more shape")} passed the scan`),
    leftOut > 0 && el("span.caveat", `${count(leftOut, "shape")} left out of the scan`));
}

function partialNotice(series, place, unchecked) {
  const { partial } = series.builds[place];
  return partial.length + unchecked.length > 0 && el("div.notice",
    partial.length > 0 && el("p", el("b", "This build is partly measured."), ` It has no full sweep of ${partial.join(", ")}, so it may have faults that are not shown here.`),
    unchecked.map(({ op, title }) => el("p", `Not rechecked since it failed: ${op}: ${title}`)));
}

function findingBlock(series, place, number, rows) {
  const finding = series.findings[number];
  const summary = [badge(finding.verdicts[place]), " ", el("b", finding.op), " ", finding.title, " ", novelty(finding.report), " ", el("span.muted", count(rows.length, "case"))];
  const example = rows.find(({ id }) => id === finding.example) ?? rows[0];
  return folded(`finding${number}`, summary, () => [
    el("p", caseId(example.id)),
    cellDetails(example),
    explainCommand(series, place, example.id),
    caseTable(series, series.builds[place].name, rows),
  ]);
}

function changeBlock(series, change, moves) {
  const line = ([id, was, now]) => el("tr", el("td", caseLink(series, id, change.build)), el("td", joined([was, now], " → ")));
  return changeRow(change, changeTitle(change),
    moves.length > 1 ? folded(change.key, change.cases, () => table("plain", ["Case", "Change"], moves.map(line))) : changeExample(series, change),
    change.commands.map(command));
}

async function buildView(params) {
  const series = await loadSeries(params.track);
  const place = placeOf(series, params.build);
  const build = await loadBuild(series, place);
  const { name, date } = series.builds[place];
  const neighbour = (at, text) => series.builds[at] && link("build", { track: series.id, build: series.builds[at].name }, text(series.builds[at].name));
  const changes = series.changes.filter((change) => change.place === place);
  const everyCase = [...build.rows.values()].map((row) => ({ ...row, words: `${row.workaround && `with ${row.workaround}`} ${verdictWords([row])}` }));
  const page = [
    heading([toOverview(), link("history", { track: series.id, build: name }, series.name)], buildName(series, name),
      series.device, date, neighbour(place - 1, (other) => `← ${other}`), neighbour(place + 1, (other) => `${other} →`)),
    partialNotice(series, place, build.unchecked.map((number) => series.findings[number])),
    el("div.cells", series.ops.map((op) => opTally(series, place, build, op))),
    build.findings.length > 0 && section("Findings", el("div.findings",
      build.findings.map(([number, variants]) => findingBlock(series, place, number, variants.map((each) => build.rows.get(each)))))),
    changes.length > 0 && section("What changed in this build", changes.map((change) => changeBlock(series, change, build.moves[change.key]))),
    await speedSection(series, place, build, changes.filter(({ sure }) => sure)),
    section("Environment", build.environments.map((facts) => el("dl", facts.map(([term, value]) => [el("dt", term), el("dd", value)])))),
    section("Every case", searchable(everyCase, (some) => caseTable(series, name, some))),
  ];
  return { title: `${buildName(series, name)} on ${series.name}`, page };
}
