// The data files are scripts that call received(), because a page from file:// may not fetch.
"use strict";

const EDITION = "{edition}";
const waiting = new Map();
const loaded = new Map();

// A sentence for the visitor, as opposed to a bug.
class Trouble extends Error {}

function load(name) {
  if (!loaded.has(name)) {
    loaded.set(name, new Promise((resolve, reject) => {
      const script = document.createElement("script");
      waiting.set(name, resolve);
      script.src = `board/data/${name}.js?${EDITION}`;
      script.onload = script.onerror = () => {
        script.remove();
        if (!waiting.delete(name)) return;
        loaded.delete(name);
        reject(new Trouble("This page's data is missing or has been published anew. Reload the page."));
      };
      document.head.append(script);
    }));
  }
  return loaded.get(name);
}

// Files refer to each other by number, so those of another edition would show the wrong case.
function received(edition, name, content) {
  if (edition !== EDITION) return;
  waiting.get(name)(content);
  waiting.delete(name);
}

// The overview's file, which every view may use. routes.js sets it.
let site;

// An address without a series means the overview's first, and one without a build the latest.
async function loadSeries(id) {
  const number = id ? site.series.findIndex((series) => series.id === id) : site.main[0];
  if (number < 0) throw new Trouble(`No results are recorded for ${id}.`);
  return { ...site.series[number], ...(await load(`${number}`)), number };
}

function placeOf(series, build) {
  const place = series.builds.findIndex(({ name }) => name === (build || series.build));
  if (place < 0) throw new Trouble(`${series.name} has not measured ${build}.`);
  return place;
}

// Times are compared only if they were taken with one timer.
const timerOf = (series, cell) => series.conditions[cell.conditions][0];
const conditionsOf = (series, cell) => series.conditions[cell.conditions][1];
const readSpeed = ([median, low, high, tflops, roofline]) => ({ median, low, high, tflops, roofline });

function readCell(cell, notes) {
  if (!cell) return null;
  const [verdict, note, conditions, error, ...speed] = cell;
  return { ...notes[note], verdict, conditions, error, ...readSpeed(speed) };
}

async function loadCases() {
  const holder = ([number, verdict, build]) => ({ series: site.series[number], verdict, build: build ?? site.series[number].build });
  return (await load("cases")).map(([id, holders]) => ({ id, holders: holders.map(holder) }));
}

async function loadSpeeds() {
  const read = (cell) => ({ ...cell, ...readSpeed(cell.speed), series: site.series[cell.series] });
  return (await load("speeds")).map(([id, cells]) => ({ id, cells: cells.map(read) }));
}

async function loadCase(series, id) {
  const variant = series.variants.find(([each]) => each === id);
  if (!variant) throw new Trouble(`${series.name} has not measured ${id}.`);
  const { cases, notes } = await load(`${series.number}-c${variant[2]}`);
  const found = cases.find((each) => each.id === id);
  const lines = found.lines.map(({ workaround, cells }) => (
    { workaround, cells: cells.map((cell) => readCell(cell, notes)) }));
  return { ...found, op: variant[3], lines };
}

async function loadBuild(series, place) {
  const { builds, notes } = await load(`${series.number}-b${Math.floor(place / series.buildsInAFile)}`);
  const build = builds[place % series.buildsInAFile];
  const rows = build.variants.map((number, at) => {
    const [id, workaround, , op] = series.variants[number];
    return [number, { id, workaround, op, ...readCell(build.cells[at], notes) }];
  });
  return { ...build, rows: new Map(rows.sort(([a], [b]) => a - b)) };
}
