// One case over builds: its verdict, time and error on one axis.
"use strict";

const PLOT_HEIGHT = 150;

// From zero if the values are alike, so that noise looks small; otherwise in powers of ten.
function scaleFor(values, height) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b)) || 1;
  const place = (share) => 6 + (height - 12) * (1 - share);
  if (low > 0 && high > 12 * low) {
    const [from, to] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
    const stride = Math.ceil((to - from) / 4);
    const ticks = Array.from({ length: Math.floor((to - from) / stride) + 1 }, (_, at) => 10 ** (from + at * stride));
    return { ticks, y: (value) => place((Math.log10(value) - from) / (to - from)), logarithmic: true };
  }
  const unit = 10 ** Math.floor(Math.log10(high / 4));
  const stride = [1, 2, 5, 10].map((factor) => factor * unit).find((each) => high <= 4 * each);
  const top = Math.ceil(high / stride);
  return { ticks: Array.from({ length: top + 1 }, (_, at) => at * stride), y: (value) => place(value / (top * stride)) };
}

function marker(style, x, y, size) {
  if (style === "failed") return shape("path", { class: "cross", d: `M${x - size} ${y - size}l${2 * size} ${2 * size}m0 ${-2 * size}l${-2 * size} ${2 * size}` });
  if (style) return shape("rect", { class: "point", x: x - size, y: y - size, width: 2 * size, height: 2 * size });
  return shape("circle", { class: "point", cx: x, cy: y, r: size });
}

// The line stops at every build without a value, at every gap and at every new configuration.
function curve(series, axis, line, scale, { value, interval }) {
  const { style } = line;
  const setup = (cell) => series.conditions[cell.conditions]["configuration"];
  const size = Math.min(3.5, Math.max(1, axis.step / 3));
  let path = "";
  let previous = null;
  const points = axis.places.map((place) => {
    const cell = line.cells[place];
    const before = previous;
    previous = cell && Number.isFinite(value(cell)) ? cell : null;
    if (!previous) return null;
    const [x, y] = [axis.middle(place), scale.y(value(cell))];
    path += `${before && !axis.builds[place].gap && setup(before) === setup(cell) ? "L" : "M"}${x} ${y}`;
    return [
      interval && shape("path", { class: "interval", d: `M${x} ${scale.y(cell.low)}V${scale.y(cell.high)}`, "stroke-width": Math.min(12, axis.step * 0.6) }),
      marker(verdictOf(cell.verdict).failed ? "failed" : style, x, y, size),
    ];
  });
  return shape("g", { class: `curve style-${style % 3}`, "data-workaround": line.workaround }, shape("path", { class: "stroke", d: path }), points);
}

function plotLane(series, lines, marks, plot) {
  const valuesIn = (places) => lines.flatMap(({ cells }) => places.map((place) => cells[place]))
    .filter((cell) => cell && Number.isFinite(plot.value(cell)))
    .flatMap((cell) => (plot.interval ? [cell.low, cell.high] : [plot.value(cell)]));
  const stock = lines.find(({ workaround }) => !workaround)?.cells ?? [];
  const draw = (axis) => {
    const values = valuesIn(axis.places);
    const failed = axis.places.filter((place) => stock[place] && verdictOf(stock[place].verdict).failed);
    const scale = values.length > 0 && scaleFor(values, plot.height);
    return [
      failed.map((place) => shape("rect", { class: `band ${verdictOf(stock[place].verdict).name}`, x: axis.left(place), y: 0, width: axis.step, height: plot.height })),
      axis.places.filter((place) => marks[place]).map((place) => shape("path", { class: "rule", d: `M${axis.left(place)} 0v${plot.height}` })),
      scale && scale.ticks.map((tick) => [
        shape("path", { class: "grid", d: `M0 ${scale.y(tick)}h${axis.width}` }),
        shape("text", { x: -8, y: scale.y(tick) + 4, "text-anchor": "end" }, plot.format(tick)),
      ]),
      scale && [...lines].reverse().map((line) => curve(series, axis, line, scale, plot)),
    ];
  };
  const label = [el("b", plot.title), " ", el("span.muted", plot.about)];
  return valuesIn([...series.builds.keys()]).length > 0 && { label, height: plot.height, draw, kind: plot.kind };
}

// For each place, what differs from the last build that measured the case.
function shifts(series, cells) {
  let [conditions, kernels] = [null, null];
  return cells.map((cell) => {
    if (!cell) return [];
    const now = series.conditions[cell.conditions];
    const found = Object.keys(conditions ?? {}).filter((name) => now[name] !== conditions[name]).map((name) => [name, conditions[name], now[name]]);
    const launched = cell.kernels?.join(", ");
    if (launched && kernels && launched !== kernels) found.push(["kernel", kernels, launched]);
    [conditions, kernels] = [now, launched ?? kernels];
    return found;
  });
}

function wrongMap([output, text]) {
  const rows = text.split("/");
  const side = 88 / Math.max(rows.length, rows[0].length, 8);
  const [width, height] = [side * rows[0].length, side * rows.length];
  const squares = rows.map((row, y) => [...row].map((digit, x) => digit > 0 && shape("rect",
    { class: "wrong-share", x: x * side, y: y * side, width: side, height: side, "fill-opacity": 0.25 + digit / 12 })));
  const damaged = [...text].filter((digit) => digit > 0).length;
  const about = `Wrong elements lie in ${damaged} of ${rows.length * rows[0].length} parts of ${output}`;
  return el("figure.map",
    shape("svg", { width, height, role: "img", "aria-label": about }, shape("rect", { class: "output", width, height }), squares),
    el("figcaption.muted", `where ${output} is wrong`));
}

function lineName(line) {
  const sample = shape("svg", { width: 26, height: 10, class: `curve style-${line.style % 3}`, "aria-hidden": "true" },
    shape("path", { class: "stroke", d: "M0 5h26" }), marker(line.style, 13, 5, 3.5));
  return el("span.key", sample, line.workaround ? `with ${line.workaround}` : "stock kernel");
}

function cellDetails(series, line, cell, named) {
  const facts = cell && [
    cell.median && [el("b", duration(cell.median)), ` ${spread(cell)}`],
    cell.median && `${figure(cell.tflops)} TFLOP/s`,
    cell.error !== null && `error ${figure(cell.error)}×`,
  ];
  return el("div.details",
    el("div",
      el("p.line", named && lineName(line), badge(cell?.verdict ?? "unmeasured"), cell?.emulated && tag("emulated"), el("span", joined(facts ?? []))),
      cell?.reports?.map(([name, title]) => el("p.muted", "known: ", link("known", {}, name), `, ${title}`)),
      cell?.lines && el("pre", cell.lines.join("\n")),
      cell?.kernels && el("p.muted", "launches ", el("code", cell.kernels.join(", "))),
      cell?.cliff && el("p.caveat", `${figure(cell.cliff.ratio)}× the time of an equal form (${cell.cliff.how}): `, caseId(cell.cliff.equal))),
    cell?.maps?.map(wrongMap));
}

async function caseView(params) {
  const holders = new Map(await load("cases")).get(params.id);
  if (!holders) throw new Trouble(`No machine has measured ${params.id}.`);
  const allSeries = holders.map((number) => site.series[number]);
  const fitting = allSeries.filter((each) => Object.entries({ machine: each.machine, host: each.host, line: each.kind })
    .every(([key, value]) => !params[key] || params[key] === value));
  const series = await loadSeries(params.track ?? (fitting.find(({ main }) => main) ?? fitting[0] ?? allSeries[0]).id);
  const found = await loadCase(series, params.id);
  const lines = found.lines.map((line, at) => ({ ...line, style: found.lines[0].workaround ? at + 1 : at }));
  const named = lines.some(({ workaround }) => workaround);
  const shifted = shifts(series, lines[0].cells);
  const marks = shifted.map((each) => each.map(([name]) => name).join(", "));
  const codes = lines.map(({ cells }) => cells.map((cell) => cell?.verdict));
  const lanes = [
    ...lines.map((line, at) => stripLane([el("b", "Verdict"), named && [" ", lineName(line)]], codes[at])),
    marksLane(el("span.muted", "Changes of environment or launched kernel"), marks),
    plotLane(series, lines, marks, {
      title: "Time", about: "per call, with its 95% interval; a failed result has none", kind: "time",
      value: (cell) => cell.median, interval: true, format: duration, height: PLOT_HEIGHT,
    }),
    plotLane(series, lines, marks, {
      title: "Error", about: "over that of a correctly rounded result", kind: "error",
      value: (cell) => (cell.error === null ? NaN : Math.max(1, cell.error)), format: (value) => `${figure(value)}${value ? "×" : ""}`, height: 0.7 * PLOT_HEIGHT,
    }),
  ];
  const readout = (place) => [
    el("p.line", el("b", link("build", { track: series.id, build: series.builds[place].name }, `${series.package} ${series.builds[place].name}`)), el("span.muted", series.builds[place].date)),
    shifted[place].map(([name, was, now]) => el("p.caveat", `${name}: ${was || "none"} → ${now || "none"}`)),
    lines.map((line) => cellDetails(series, line, line.cells[place], named)),
  ];
  const chosen = params.build ? placeOf(series, params.build) : lines[0].cells.findLastIndex(Boolean);
  const elsewhere = allSeries.filter(({ id }) => id !== series.id).map((each) => link("case", { track: each.id, id: found.id }, each.name));
  const graphs = Object.entries(found.asv).map(([metric, href]) => el("a", { href }, metric));
  const emulated = lines[0].cells.findLast(Boolean).emulated;
  const page = [
    heading([link("", {}, "Overview"), link("history", { track: series.id }, series.name), link("history", { track: series.id, op: found.op }, found.op)],
      [caseId(found.id), emulated && [" ", tag("emulated")]],
      series.device, elsewhere.length > 0 && ["also on ", joined(elsewhere, ", ")], graphs.length > 0 && ["in asv: ", joined(graphs, ", ")]),
    timeline({ view: "case", params: { track: series.id, id: found.id, last: params.last }, builds: series.builds, lanes, chosen, readout, kind: "stacked" }),
    legend(codes.flat(), series.builds.some(({ gap }) => gap)),
    section("Changes", found.changes.length ? shortened(found.changes, 12, (change) => changeRow(series, change, true)) : el("p.muted", "None.")),
  ];
  return { title: `${found.id} on ${series.name}`, page };
}

async function casesView(params) {
  const row = ([id, holders]) => el("tr",
    el("td", link("case", { id }, caseId(id))),
    el("td", joined(holders.map((number) => link("case", { track: site.series[number].id, id }, site.series[number].name)), ", ")));
  const draw = (cases) => table("plain", ["Case", "Measured on"], cases.map(row));
  return { title: "Cases", page: [heading([], "Cases"), searchable(await load("cases"), ([id]) => id, draw, params.filter)] };
}
