// A case's time or error over builds, as a lane of a timeline.
"use strict";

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
// A disturbed time lies off it.
function curve(series, axis, line, scale, { value, interval }) {
  const { style } = line;
  const setup = (cell) => (interval ? timerOf(series, cell) : conditionsOf(series, cell).configuration);
  const size = Math.min(3.5, Math.max(1, axis.step / 3));
  let path = "";
  let previous = null;
  const points = axis.places.map((place) => {
    const cell = line.cells[place];
    const before = previous;
    const drawn = cell && Number.isFinite(value(cell));
    previous = drawn && !(interval && cell.disturbed) ? cell : null;
    if (!drawn) return null;
    const [x, y] = [axis.middle(place), scale.y(value(cell))];
    if (!previous) return shape("circle", { class: "hollow", cx: x, cy: y, r: size + 1 });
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
    .flatMap((cell) => (plot.interval && !cell.disturbed ? [cell.low, cell.high] : [plot.value(cell)]));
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
  const tip = (place) => lines.map(({ workaround, cells: { [place]: cell } }) => cell && Number.isFinite(plot.value(cell))
    && joined([plot.format(plot.value(cell)), plot.interval && interval(cell), plot.interval && cell.disturbed && "disturbed", workaround && `with ${workaround}`], " ").join(""))
    .filter(Boolean).join("; ") || (stock[place] ? verdictOf(stock[place].verdict).label : "");
  const label = [el("b", plot.title), " ", el("span.muted", plot.about)];
  return valuesIn([...series.builds.keys()]).length > 0 && { label, height: plot.height, draw, tip, kind: plot.kind };
}
