// Times side by side: the cases of one shape, across formats and machines.
"use strict";

const SHAPE_FIELDS = /^(batch|m|n|k|time)=/;

// An id's last step, as the fields that set its amount of work and the rest.
function splitId(id) {
  const [op, rest = ""] = id.split("/").at(-1).split(":");
  const fields = (wanted) => rest.split(",").filter((field) => SHAPE_FIELDS.test(field) === wanted).join(",");
  return { shape: fields(true), kind: `${op}:${fields(false)}` };
}

function speedCell(id, cell, build) {
  if (!cell) return el("td");
  const older = cell.build !== build && `on ${cell.build}`;
  return el("td",
    el("p", caseLink(cell.series, id, cell.build, time(cell) || badge(cell.verdict)), cell.emulated && [" ", tag("emulated")]),
    el("p.muted", joined([roofline(cell), cell.median && `${figure(cell.tflops)} TFLOP/s`, older])));
}

// Its columns are the machines that have timed the shape.
function shapeTable(cases, current) {
  const all = cases.flatMap(({ cells }) => cells);
  const columns = site.main.map((number) => all.find(({ series }) => series === site.series[number])).filter(Boolean);
  const head = columns.map(({ series, build }) => [el("b", buildName(series, build)), el("br"), series.name]);
  const order = ({ id }) => site.ops.findIndex(([op]) => op === stepsOf(id).at(-1).op);
  const rows = [...cases].sort((a, b) => order(a) - order(b)).map(({ id, cells }) => el("tr", { class: id === current && "current" },
    el("th", { scope: "row" }, caseId(splitId(id).kind)),
    columns.map(({ series, build }) => speedCell(id, cells.find((cell) => cell.series === series), build))));
  return table("plain.speeds", [caseId(splitId(cases[0].id).shape), ...head], rows);
}

async function besideOthers(id) {
  const alike = (await loadSpeeds()).filter((each) => splitId(each.id).shape === splitId(id).shape);
  return alike.flatMap(({ cells }) => cells).length > 1 && section("This shape on other machines and in other formats", shapeTable(alike, id));
}

async function speedView() {
  const byShape = ({ id }) => splitId(id).shape;
  const items = (await loadSpeeds()).map((each) => ({ ...each, words: verdictWords(each.cells) }))
    .sort((a, b) => byShape(a).localeCompare(byShape(b), "en", { numeric: true }));
  const draw = (some) => [...new Set(some.map(byShape))].map((each) => shapeTable(some.filter((item) => byShape(item) === each)));
  const about = "Time per call on each machine's latest build. A bar gives the share of the roofline, which is the speed that the device can reach on the case.";
  return { title: "Speed", page: [heading([], "Speed", about), searchable(items, draw)] };
}
