// One case over builds: its verdict, time and error on one axis.
"use strict";

const PLOT_HEIGHT = 150;

// For each place, what differs from the last build that measured the case.
function shifts(series, cells) {
  let [conditions, kernels] = [null, null];
  return cells.map((cell) => {
    if (!cell) return [];
    const now = conditionsOf(series, cell);
    const found = Object.keys(conditions ?? {}).filter((name) => now[name] !== conditions[name]).map((name) => [name, conditions[name], now[name]]);
    const launched = cell.kernels?.join(", ");
    if (launched && kernels && launched !== kernels) found.push(["kernel", kernels, launched]);
    [conditions, kernels] = [now, launched ?? kernels];
    return found;
  });
}

function lineName(line) {
  const sample = shape("svg", { width: 26, height: 10, class: `curve style-${line.style % 3}`, "aria-hidden": "true" },
    shape("path", { class: "stroke", d: "M0 5h26" }), marker(line.style, 13, 5, 3.5));
  return el("span.key", sample, line.workaround ? el("span", "with ", workaroundLink(line.workaround)) : "stock kernel");
}

function caseLanes(series, lines, changes, marks) {
  const named = lines.some(({ workaround }) => workaround);
  const strip = (line) => stripLane([el("b", "Verdict"), named && [" ", lineName(line)]],
    line.cells.map((cell) => cell?.verdict), line.workaround ? [] : breaksAmong(changes));
  return [
    ...lines.map(strip),
    marksLane(el("span.muted", "Changes of environment or launched kernel"), marks),
    stepsLane(el("span.muted", "Steps in time"), changes),
    plotLane(series, lines, marks, {
      title: "Time", about: "per call, with its 95% interval; a failed result has none", kind: "time",
      value: (cell) => cell.median, interval: true, format: duration, height: PLOT_HEIGHT,
    }),
    plotLane(series, lines, marks, {
      title: "Error", about: "over that of a correctly rounded result", kind: "error",
      value: (cell) => (cell.error === null ? NaN : Math.max(1, cell.error)), format: (value) => `${figure(value)}${value ? "×" : ""}`, height: 0.7 * PLOT_HEIGHT,
    }),
  ];
}

function caseReadout(series, id, lines, shifted, place) {
  const stock = lines.find(({ workaround }) => !workaround)?.cells[place];
  const named = lines.some(({ workaround }) => workaround);
  const details = (line) => {
    const cell = line.cells[place];
    return [
      cellDetails(cell, named && lineName(line), cell && line.workaround && costOf(series, cell, stock)),
      cell && cell === stock && verdictOf(cell.verdict).failed && explainCommand(series, place, id),
    ];
  };
  return [
    el("p.line", el("b", buildLink(series, series.builds[place].name)), el("span.muted", series.builds[place].date)),
    shifted[place].map(([name, was, now]) => el("p.caveat", `${name}: ${was || "none"} → ${now || "none"}`)),
    lines.map(details),
  ];
}

// asv's pages name a machine, a host and a kind of build. Otherwise a machine on which it fails comes first.
function chosenSeries(holders, params) {
  const fits = ({ machine, host, kind }) => Object.entries({ machine, host, line: kind }).every(([key, value]) => !params[key] || params[key] === value);
  const rank = ({ series, verdict }) => 4 * fits(series) + 2 * site.main.includes(site.series.indexOf(series)) + verdictOf(verdict).failed;
  return params.track ?? [...holders].sort((a, b) => rank(b) - rank(a))[0].series.id;
}

async function caseView(params) {
  const cases = await loadCases();
  const typed = params.id ?? "";
  const { id, holders } = cases.find((each) => each.id === typed) ?? cases.find((each) => keyOf(each.id) === keyOf(typed)) ?? {};
  if (!id) {
    history.replaceState(history.state, "", address("cases", { filter: typed }));
    return casesView();
  }
  const series = await loadSeries(chosenSeries(holders, params));
  const found = await loadCase(series, id);
  const lines = found.lines.map((line, at) => ({ ...line, style: found.lines[0].workaround ? at + 1 : at }));
  const shifted = shifts(series, lines[0].cells);
  const lanes = caseLanes(series, lines, found.changes, shifted.map((each) => each.map(([name]) => name).join(", ")));
  const chosen = params.build ? placeOf(series, params.build) : lines[0].cells.findLastIndex(Boolean);
  const brief = (place) => lines.map(({ workaround, cells: { [place]: cell } }) => (
    el("span", workaround && `with ${workaround} `, badge(cell?.verdict ?? "unmeasured"), " ", time(cell))));
  const elsewhere = holders.filter((each) => each.series.id !== series.id).map((each) => [caseLink(each.series, id, null, each.series.name), " ", badge(each.verdict)]);
  const graphs = Object.entries(found.asv).map(([metric, href]) => el("a", { href }, metric));
  const row = (change) => changeRow(change, change.title, change.commands.map(command));
  const page = [
    heading([toOverview(), link("history", { track: series.id }, series.name), link("history", { track: series.id, op: found.op }, found.op)],
      [caseId(id), lines[0].cells.findLast(Boolean).emulated && [" ", tag("emulated")]],
      series.device, elsewhere.length > 0 && ["also on ", joined(elsewhere, ", ")], graphs.length > 0 && ["in asv: ", joined(graphs, ", ")]),
    timeline({ builds: series.builds, lanes, chosen, brief, readout: (place) => caseReadout(series, id, lines, shifted, place), kind: "stacked" }),
    section("Changes", found.changes.length ? shortened("changes", found.changes, 12, row) : el("p.muted", "None.")),
    await besideOthers(id),
  ];
  return { title: `${id} on ${series.name}`, page };
}
