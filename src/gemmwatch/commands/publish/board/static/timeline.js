// Lanes that share one axis of builds, with a cursor that the mouse and the arrow keys move.
"use strict";

const SHOWN_BUILDS = 60;
const GAP_WIDTH = 0.7; // of a build's
const LETTER = 6.7; // pixels, at the size of a label

// Height tells verdicts apart where a column is too narrow for a sign.
const BAR_HEIGHTS = { wrong: 1, crashed: 0.8, imprecise: 0.62, partial: 0.35, right: 0.35, masked: 0.15, unsupported: 0.08 };

// A failure is solid on a build that broke some case, and pale where it only carries on.
const isRepeated = (codes, breaks, place) => !breaks.includes(place) && verdictOf(codes[place - 1] ?? "unmeasured").name !== "right";

function verdictBar(code, x, width, height, repeated) {
  const { name, sign, failed } = verdictOf(code);
  const tall = height * (BAR_HEIGHTS[name] ?? 0);
  const inset = width > 5 ? 1 : 0;
  return tall > 0 && [
    shape("rect", { class: `bar ${name}${failed && repeated ? " repeated" : ""}`, x: x + inset, y: (height - tall) / 2, width: Math.max(width - 2 * inset, failed && !repeated ? 2 : 0), height: tall, rx: inset * 2, "shape-rendering": !inset && "crispEdges" }),
    failed && width >= 12 && height >= 16 && shape("text", { class: `on-bar ${name}${repeated ? " repeated" : ""}`, x: x + width / 2, y: height / 2 }, sign),
  ];
}

// Breaks are drawn last, so that one bad build among a thousand stays in sight.
function stripLane(label, codes, breaks, describe = () => "", kind = "") {
  const solid = (place) => verdictOf(codes[place]).failed && !isRepeated(codes, breaks, place);
  const draw = (axis) => axis.places
    .filter((place) => codes[place] !== undefined)
    .sort((a, b) => solid(a) - solid(b))
    .map((place) => verdictBar(codes[place], axis.left(place), axis.step, 20, !solid(place)));
  const tip = (place) => `${verdictOf(codes[place] ?? "unmeasured").label}${describe(place)}${breaks.includes(place) ? "; this build broke cases" : ""}`;
  return { label, kind, height: 20, draw, tip, codes };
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
        shape("path", { class: "mark", d: `M${x - 4} 5h8l-4 9z` }),
        fits && shape("text", { x: x + (flipped ? -8 : 8), y: 13, "text-anchor": flipped ? "end" : "start" }, marks[place]),
      ];
    });
  };
  return marks.some(Boolean) && { label, height: 18, draw, tip: (place) => marks[place] && `${marks[place]} changed` };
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

// The place of the oldest build on show. A range that is widened to reach `chosen` stays so.
function firstShown(builds, chosen) {
  const { last } = here().params;
  const wanted = last === "all" ? builds.length : Math.max(1, parseInt(last, 10) || SHOWN_BUILDS);
  if (chosen >= builds.length - wanted) return Math.max(0, builds.length - wanted);
  const first = Math.max(0, chosen - 3);
  remember({ last: builds.length - first });
  return first;
}

function zoomLinks(builds, first) {
  const spans = [SHOWN_BUILDS, 250].filter((span) => span < builds.length);
  const zoom = (last, span) => variantLink({ last, build: null }, span === builds.length - first, `${last}`);
  return spans.length > 0 && el("p.zoom", "Latest ", joined([...spans.map((span) => zoom(span, span)), zoom("all", builds.length)]));
}

function showTip(node, event, text) {
  node.replaceChildren(text);
  node.hidden = false;
  node.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - node.offsetWidth - 20))}px`;
  node.style.top = `${event.clientY - node.offsetHeight - 8}px`;
}

// For the build under the cursor, `readout` gives what is shown below the axis, and `brief` what stays on a phone's screen.
function timeline({ builds, lanes, chosen, readout, brief = () => null, kind = "" }) {
  const first = firstShown(builds, chosen);
  const all = [...lanes.filter(Boolean), { height: 20, draw: axisLabels, kind: "axis" }];
  const canvases = all.map(({ height }) => shape("svg", { height, "aria-hidden": "true" }));
  const below = el("div.readout", { "aria-live": "polite" });
  const pinned = el("div");
  const tip = el("div.tip", { role: "tooltip", hidden: "" });
  let axis;
  let cursors = [];

  function choose(place) {
    chosen = Math.max(first, Math.min(builds.length - 1, place));
    for (const cursor of cursors) cursor.setAttribute("x", axis.left(chosen));
    slider.setAttribute("aria-valuenow", chosen);
    slider.setAttribute("aria-valuetext", builds[chosen].name);
    below.replaceChildren(el("div", readout(chosen)));
    pinned.replaceChildren(el("p.line.brief", el("b", builds[chosen].name), brief(chosen)));
  }

  function move(place) {
    choose(place);
    remember({ build: builds[chosen].name });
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
  }, pinned, canvases.at(-1));
  canvases.forEach((canvas, at) => {
    const placeAt = ({ clientX }) => {
      const x = clientX - canvas.getBoundingClientRect().left;
      return axis.places.findLast((place) => axis.left(place) <= x) ?? first;
    };
    fill(canvas, {
      click(event) {
        move(placeAt(event));
        slider.focus({ preventScroll: true });
      },
      pointermove(event) {
        const place = placeAt(event);
        if (event.pointerType !== "touch") showTip(tip, event, joined([builds[place].name, all[at].tip?.(place)], ": ").join(""));
      },
      pointerleave() { tip.hidden = true; },
    }, []);
  });
  new ResizeObserver(draw).observe(canvases[0]);
  choose(chosen);

  const rows = all.slice(0, -1).map((lane, at) => el("div.lane", { class: lane.kind }, el("div.label", lane.label), canvases[at]));
  return el("div.timeline", { class: kind }, zoomLinks(builds, first), rows, slider, below, legend(all, builds), tip);
}

function legend(lanes, builds) {
  const entry = (drawing, text) => el("span", shape("svg", { width: 18, height: 20, "aria-hidden": "true" }, drawing), text);
  const codes = [...new Set(lanes.flatMap((lane) => lane.codes ?? []))].sort().filter((code) => code !== undefined && BAR_HEIGHTS[verdictOf(code).name]);
  const failure = codes.find((code) => verdictOf(code).failed);
  return el("p.legend",
    codes.map((code) => entry(verdictBar(code, 0, 18, 20), verdictOf(code).label)),
    failure !== undefined && el("span.shades",
      entry(verdictBar(failure, 0, 18, 20), "Solid: this build broke cases"), entry(verdictBar(failure, 0, 18, 20, true), "Pale: failing already, or first measured")),
    lanes.some(({ kind }) => kind?.includes("steps")) && [entry(stepMark("slower", 9), "Slower"), entry(stepMark("faster", 9), "Faster")],
    builds.some(({ gap }) => gap) && entry(gapBands({ step: 18 / GAP_WIDTH, gaps: [[0, 1]] }, 20), "Builds not measured"));
}
