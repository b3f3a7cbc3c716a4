// Verdicts, times and findings, as every view shows them.
"use strict";

const WIDE_INTERVAL = 0.05; // beyond this the two sides of an interval differ enough to mislead

function duration(seconds) {
  const units = [["s", 1], ["ms", 1e-3], ["µs", 1e-6], ["ns", 1e-9]];
  const [unit, size] = units.find(([, each]) => seconds >= each * 0.9995) ?? units.at(-1);
  return seconds ? `${figure(seconds / size)} ${unit}` : "0";
}

function interval({ low, high, median }) {
  const farther = Math.max(median - low, high - median) / median;
  return farther > WIDE_INTERVAL ? `(${duration(low)} to ${duration(high)})` : `±${(100 * farther).toFixed(1)}%`;
}

const factor = (ratio) => `${ratio < 10 ? ratio.toFixed(2) : figure(ratio)}×`;
const percent = (share) => `${+(100 * share).toPrecision(2)}%`;

function verdictOf(key) {
  const [name, sign, label] = site.verdicts[key] ?? site.verdicts.find(([each]) => each === key);
  return { name, sign, label, failed: ["wrong", "crashed", "imprecise"].includes(name) };
}

const signed = (kind, sign, text) => el("span.verdict", { class: kind }, el("span.sign", { "aria-hidden": "true" }, sign), text);

function badge(key) {
  const { name, sign, label } = verdictOf(key);
  return signed(name, sign, label);
}

const reportLink = (name, text = name) => link("known", { report: name }, text);
const novelty = (report) => (report ? reportLink(report, tag("known")) : tag("unreported", "alarm"));
const workaroundLink = (name) => link("workaround", { name }, name);
const buildName = (series, name) => `${series.package} ${name}`;
const buildLink = (series, name) => link("build", { track: series.id, build: name }, buildName(series, name));
const caseLink = (series, id, build, text = caseId(id)) => link("case", { track: series.id, id, build }, text);

function time(cell) {
  return cell?.median && el("span", { class: cell.disturbed && "disturbed" },
    el("b", duration(cell.median)), " ", el("span.muted", interval(cell)), cell.disturbed && [" ", tag("disturbed")]);
}

function roofline({ roofline: share, bottleneck }) {
  return Number.isFinite(share) && el("span.roofline", { title: `of what this device can reach on the case${bottleneck ? `, which ${bottleneck} limits` : ""}` },
    el("meter", { value: share, "aria-hidden": "true" }), " ", percent(share));
}

// One time over another, if both are undisturbed and were taken in the same way.
function quotient(series, cell, other) {
  const comparable = [cell, other].every((each) => each?.median && !each.disturbed)
    && timerOf(series, cell) === timerOf(series, other) && cell.emulated === other.emulated;
  return comparable && cell.median / other.median;
}

// A workaround's time over the stock kernel's. The paired ratio exists even if the stock result is wrong.
const costOf = (series, patched, stock) => patched.cost?.value ?? quotient(series, patched, stock);

function retestText({ build, ratio, speed, live }) {
  const outcome = { slower: "confirmed slower", faster: "confirmed faster", same: "no change" }[speed] ?? "unsettled";
  return `${outcome}: ${factor(ratio.value)} the time of ${build}, ${live ? "side by side" : "by its recorded times"}`;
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

// All that one record says. `name` tells the stock kernel from a workaround.
function cellDetails(cell, name, cost) {
  if (!cell) return el("div.details", el("p.line", name, badge("unmeasured")));
  const facts = [
    time(cell),
    cost && `costs ${factor(cost)} the stock kernel's time`,
    cell.median && `${figure(cell.tflops)} TFLOP/s`,
    Number.isFinite(cell.roofline) && `${percent(cell.roofline)} of the roofline${cell.bottleneck ? ` (${cell.bottleneck})` : ""}`,
    cell.error !== null && `error ${figure(cell.error)}×`,
    cell.scanned && "in the scan's one call",
  ];
  return el("div.details",
    el("div",
      el("p.line", name, badge(cell.verdict), cell.emulated && tag("emulated"), el("span", joined(facts))),
      cell.disturbed && el("p.caveat", `This time is left out of every comparison: ${cell.disturbed}.`),
      cell.retests?.map((each) => el("p.muted", retestText(each))),
      cell.reports?.map(([report, title]) => el("p.muted", "known: ", reportLink(report), `, ${title}`)),
      cell.lines && el("pre", cell.lines.join("\n")),
      cell.kernels && el("p.muted", "launches ", el("code", cell.kernels.join(", "))),
      cell.cliff && el("p.caveat", `${figure(cell.cliff.ratio)}× the time of an equal form (${cell.cliff.how}): `, caseId(cell.cliff.equal))),
    cell.maps?.map(wrongMap));
}

function explainCommand(series, place, id) {
  return command(joined(["gemmwatch explain", shellWord(id), series.builds[place].options, "--out bug"], " ").join(""));
}

function warnings(series) {
  const stopped = series.overdue && Date.now() > Date.parse(series.overdue);
  return [stopped && el("p.stopped", "⚠ ", series.silence), series.lag && el("p.caveat", series.lag)];
}
