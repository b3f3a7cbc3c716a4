// One workaround: its code, and on each machine what it cures and what it costs.
"use strict";

async function trialsBlock(name, standing) {
  const series = await loadSeries(site.series[standing.series].id);
  const rows = [...(await loadBuild(series, placeOf(series, standing.build))).rows.values()];
  const stocks = new Map(rows.filter(({ workaround }) => !workaround).map((row) => [row.id, row]));
  const trials = rows.filter(({ workaround }) => workaround === name).map((patched) => [stocks.get(patched.id), patched]);
  const side = (cell) => el("td", el("p.line", badge(cell?.verdict ?? "unmeasured"), time(cell)));
  const line = ([stock, patched]) => {
    const cost = costOf(series, patched, stock);
    return el("tr", el("td", caseLink(series, patched.id, standing.build)), side(stock), side(patched), el("td.figure", cost && factor(cost)));
  };
  const draw = (some) => table("plain.figures", ["Case", "Stock kernel", "With the workaround", "Cost"], some.map(line));
  const [timed, checked] = [true, false].map((kind) => trials.filter(([, { median, cost }]) => Boolean(median || cost) === kind));
  return section([buildLink(series, standing.build)],
    standingLine(standing),
    timed.length > 0 && draw(timed),
    checked.length > 0 && folded(`checked${series.number}`, `${count(checked.length, "case")} checked without a time`, () => draw(checked)));
}

function patchSection({ name, file, source }) {
  if (!source) return section("The patch", el("p", `This is a file of its user's own, and the results hold only its name: ${name}.`));
  const code = el("pre", source);
  return section("The patch",
    el("p", "Save it as a module and import it once, before your model runs. In the suite it is ", el("code", file), "."),
    el("div.command.source", code, copyButton(code, "patch")),
    el("p", "To see whether your own build needs it, and what it costs there:"),
    command(`gemmwatch workarounds --workaround ${shellWord(name)}`));
}

async function workaroundView({ name }) {
  if (!name) return knownView();
  const found = (await load("known")).workarounds.find((each) => each.name === name);
  if (!found) throw new Trouble(`There is no workaround called ${name}.`);
  const page = [
    heading([link("known", {}, "Known faults")], el("code", name), found.summary),
    found.reports.map(([report, title]) => el("p", "For ", reportLink(report), `: ${title}`)),
    await Promise.all(found.standings.map((standing) => trialsBlock(name, standing))),
    patchSection(found),
  ];
  return { title: name, page };
}
