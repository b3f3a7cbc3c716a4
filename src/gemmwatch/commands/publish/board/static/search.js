// Searching a long list of cases, and the page that searches them all.
"use strict";

const FIRST_HITS = 50;

const verdictWords = (cells) => cells.map(({ verdict }) => `${verdictOf(verdict).label} ${verdictOf(verdict).name}`).join(" ");

// Each item has an `id`, and perhaps other `words` to be found by. The very case that the text names comes first.
function searchable(items, draw, advice = () => null) {
  const results = el("div");
  const box = el("input", { type: "search", "aria-label": "Filter", placeholder: "An id, or terms such as: bf16 bias=1 wrong", value: here().params.filter });
  function show() {
    const matches = matcher(box.value);
    const named = lacking(box.value)?.length === 0 && keyOf(box.value);
    const isNamed = ({ id }) => named && keyOf(id) === named;
    const found = items.filter(({ id, words }) => matches(id, words)).sort((a, b) => isNamed(b) - isNamed(a));
    const shown = here().params.all ? found : found.slice(0, FIRST_HITS);
    const more = shown.length < found.length && el("button", { click: () => change({ all: 1 }) }, "Show all");
    results.replaceChildren(el("div",
      !found.some(isNamed) && advice(box.value),
      shown.length > 0 && draw(shown),
      el("p.muted", el("span", { role: "status" }, count(found.length, "case")), " ", more)));
  }
  function change(params) {
    remember(params);
    show();
    box.focus({ preventScroll: true });
  }
  box.addEventListener("input", () => change({ filter: box.value, all: null }));
  show();
  return [box, results];
}

// For a text that is written as an id, but names no recorded case.
function idAdvice(text) {
  const missing = lacking(text);
  if (!missing) return null;
  if (missing.length) return el("p.muted.advice", `To name one case, add ${missing.join(", ")}.`);
  const sentence = el("p");
  const [key, op] = [keyOf(text), `${stepsOf(text)[0].op}:`];
  const holds = ([, ids]) => ids[0].startsWith(op) && ids.some((id) => keyOf(id) === key);
  Promise.all(site.main.map(async (number) => {
    const [series, [build] = []] = [site.series[number], (await load(`${number}-scanned`)).find(holds)];
    return build && [buildLink(series, build), ` on ${series.name}`];
  })).then((where) => {
    fill(sentence, {}, where.some(Boolean) ? [badge("right"), " in the scan's one call: ", joined(where, ", "), ". For the full check:"] : ["This case has no record here. To check it on your machine:"]);
  }, (error) => sentence.append(error.message));
  return el("div.advice", sentence, command(`gemmwatch check ${shellWord(tidy(text))}`));
}

async function casesView() {
  const fails = ({ holders }) => holders.some(({ verdict }) => verdictOf(verdict).failed);
  const items = (await loadCases())
    .map((each) => ({ ...each, words: verdictWords(each.holders) }))
    .sort((a, b) => fails(b) - fails(a));
  const row = ({ id, holders }) => el("tr",
    el("td", link("case", { id }, caseId(id))),
    el("td", holders.map(({ series, verdict, build }) => el("p.standing",
      caseLink(series, id, null, badge(verdict)), el("span.muted", `${buildName(series, build)} on ${series.name}`)))));
  const draw = (some) => table("plain.pairs", ["Case", "Latest verdict"], some.map(row));
  return { title: "Cases", page: [heading([], "Cases"), searchable(items, draw, idAdvice)] };
}
