// Lanes that share one axis of builds, with a cursor that the mouse and the arrow keys move.
"use strict";

const SHOWN_BUILDS = 60;
const GAP_WIDTH = 0.7; // of a build's
const LETTER = 6.7; // pixels, at the size of a label

// Height tells verdicts apart where a column is too narrow for a sign.
const BAR_HEIGHTS = { wrong: 1, crashed: 0.8, imprecise: 0.62, partial: 0.35, right: 0.35, masked: 0.15, unsupported: 0.08 };

// Codes put the gravest first. A failure that is no worse than the one before is drawn paler, so
// that breaks stand out.
const isRepeated = (codes, place) => !place || codes[place - 1] <= codes[place];

function verdictBar(code, x, width, height, title, repeated) {
  const { name, sign, failed } = verdictOf(code);
  const tall = height * (BAR_HEIGHTS[name] ?? 0);
  const inset = width > 5 ? 1 : 0;
  return tall > 0 && [
    shape("rect", { class: `bar ${name}${failed && repeated ? " repeated" : ""}`, x: x + inset, y: (height - tall) / 2, width: Math.max(width - 2 * inset, failed ? 2 : 0), height: tall, rx: inset * 2, "shape-rendering": !inset && "crispEdges" },
      title && shape("title", {}, title)),
    failed && width >= 12 && height >= 16 && shape("text", { class: `on-bar ${name}${repeated ? " repeated" : ""}`, x: x + width / 2, y: height / 2 }, sign),
  ];
}

// Failures are drawn last, so that one bad build among a thousand stays in sight.
function stripLane(label, codes, describe = () => "", kind = "") {
  const draw = (axis) => axis.places
    .filter((place) => codes[place] !== undefined)
    .sort((a, b) => verdictOf(codes[a]).failed - verdictOf(codes[b]).failed)
    .map((place) => verdictBar(codes[place], axis.left(place), axis.step, 20,
      `${axis.builds[place].name}: ${verdictOf(codes[place]).label}${describe(place)}`, isRepeated(codes, place)));
  return { label, kind, height: 20, draw };
}

// `marks` holds a text for each place before which something other than the build changed.
function marksLane(label, marks) {
  const draw = (axis) => {
    let free = 0;
    return axis.places.filter((place) => marks[place]).map((place) => {
      const x = axis.left(place);
      const width = marks[place].length * LETTER + 12;
      const flipped = x + width > axis.width;
      const fits = (flipped ? x - width : x) >= free;
      if (fits) free = flipped ? x : x + width;
      return [
        shape("path", { class: "mark", d: `M${x - 4} 5h8l-4 9z` }, shape("title", {}, `${marks[place]} changed`)),
        fits && shape("text", { x: x + (flipped ? -8 : 8), y: 13, "text-anchor": flipped ? "end" : "start" }, marks[place]),
      ];
    });
  };
  return marks.some(Boolean) && { label, height: 18, draw };
}

function axisOver(builds, first, width) {
  const lefts = [];
  const gaps = [];
  let used = 0;
  for (let place = first; place < builds.length; place++) {
    if (builds[place].gap && place > first) {
      gaps.push([used, builds[place].gap]);
      used += GAP_WIDTH;
    }
    lefts[place] = used++;
  }
  const step = Math.min(width / used, 120);
  const left = (place) => lefts[place] * step;
  return {
    builds, step, left, width: used * step, room: width,
    places: Object.keys(lefts).map(Number),
    middle: (place) => left(place) + step / 2,
    gaps: gaps.map(([at, missed]) => [at * step, missed]),
  };
}

// From the newest back, as many as fit.
function axisLabels(axis) {
  let free = Infinity;
  return [...axis.places].reverse().map((place) => {
    const { name } = axis.builds[place];
    const half = (name.length * LETTER) / 2;
    const x = Math.max(half, Math.min(axis.middle(place), axis.room - half));
    if (x + half > free) return null;
    free = x - half - 3;
    return [
      shape("path", { class: "tick", d: `M${axis.middle(place)} 0v4` }),
      shape("text", { x, y: 16, "text-anchor": "middle" }, name),
    ];
  });
}

function gapBands(axis, height) {
  const width = axis.step * GAP_WIDTH;
  return axis.gaps.map(([x, missed]) => shape("g", { class: "gap" },
    shape("title", {}, `${count(missed, "build")} not measured`),
    shape("rect", { x, y: 0, width, height }),
    width > 4 && shape("path", { d: `M${x + width / 2} 0v${height}` })));
}

// `readout` gives what is shown below the axis for the build under the cursor.
function timeline({ view, params, builds, lanes, chosen, readout, kind = "" }) {
  const wanted = params.last === "all" ? builds.length : Number(params.last) || SHOWN_BUILDS;
  const first = Math.max(0, Math.min(builds.length - Math.max(1, wanted), chosen - 3));
  const all = [...lanes.filter(Boolean), { height: 20, draw: axisLabels, kind: "axis" }];
  const canvases = all.map(({ height }) => shape("svg", { height, "aria-hidden": "true" }));
  const below = el("div.readout", { "aria-live": "polite" });
  let axis;
  let cursors = [];

  function choose(place) {
    chosen = Math.max(first, Math.min(builds.length - 1, place));
    for (const cursor of cursors) cursor.setAttribute("x", axis.left(chosen));
    slider.setAttribute("aria-valuenow", chosen);
    slider.setAttribute("aria-valuetext", builds[chosen].name);
    below.replaceChildren(el("div", readout(chosen)));
  }

  function move(place) {
    choose(place);
    history.replaceState(null, "", address(view, { ...params, build: builds[chosen].name }));
  }

  function draw() {
    const { width } = canvases[0].getBoundingClientRect();
    if (!width || width === axis?.room) return;
    axis = axisOver(builds, first, width);
    cursors = all.map(({ height }) => shape("rect", { class: "cursor", x: axis.left(chosen), y: -3, width: Math.max(axis.step, 2), height: height + 6 }));
    all.forEach((lane, at) => {
      canvases[at].replaceChildren();
      fill(canvases[at], {}, [cursors[at], lane.kind !== "axis" && gapBands(axis, lane.height), lane.draw(axis)]);
    });
  }

  const slider = el("div.lane.axis", {
    tabindex: "0", role: "slider", "aria-label": "Build", "aria-valuemin": first, "aria-valuemax": builds.length - 1,
    keydown(event) {
      const by = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
      if (!by || event.altKey || event.metaKey) return;
      event.preventDefault();
      move(chosen + by);
    },
  }, el("div"), canvases.at(-1));
  for (const canvas of canvases) {
    canvas.addEventListener("click", (event) => {
      const x = event.clientX - canvas.getBoundingClientRect().left;
      move(axis.places.findLast((place) => axis.left(place) <= x) ?? first);
      slider.focus({ preventScroll: true });
    });
  }
  new ResizeObserver(draw).observe(canvases[0]);
  choose(chosen);

  const spans = [SHOWN_BUILDS, 250].filter((span) => span < builds.length);
  const zoom = spans.length > 0 && el("p.zoom", "Newest ", joined([...spans, "all"].map((last) =>
    link(view, { ...params, last, build: null }, `${last}`))));
  const rows = all.slice(0, -1).map((lane, at) => el("div.lane", { class: lane.kind }, el("div.label", lane.label), canvases[at]));
  return el("div.timeline", { class: kind }, zoom, rows, slider, below);
}

function legend(codes, gaps) {
  const sample = (drawing) => shape("svg", { width: 18, height: 20, "aria-hidden": "true" }, drawing);
  const drawn = [...new Set(codes)].sort().filter((code) => code !== undefined && BAR_HEIGHTS[verdictOf(code).name]);
  return el("p.legend",
    drawn.map((code) => el("span", sample(verdictBar(code, 0, 18, 20)), verdictOf(code).label)),
    gaps && el("span", sample(gapBands({ step: 18 / GAP_WIDTH, gaps: [[0, 1]] }, 20)), "Builds not measured"));
}
