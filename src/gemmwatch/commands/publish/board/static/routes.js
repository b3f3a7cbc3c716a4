// From the address to a view.
"use strict";

const VIEWS = new Map(Object.entries({
  "": overviewView, history: historyView, build: buildView, case: caseView, cases: casesView,
  speed: speedView, known: knownView, workaround: workaroundView,
}));
let visits = 0;

async function draw(name, params) {
  try {
    site = await load("overview");
    document.querySelector("footer span").textContent = `Published ${site.published}`;
    if (!VIEWS.has(name)) throw new Trouble("The board has no such page.");
    return await VIEWS.get(name)(params);
  } catch (error) {
    if (!(error instanceof Trouble)) reportError(error);
    return { title: "Not found", page: [heading([toOverview()], "Nothing to show"), el("p", error.message)] };
  }
}

async function show(moved) {
  // asv's feed links to index.html, and so do bookmarks from a site without the board.
  if (/^#(?!\/|$)|^#\/(summarylist|regressions)/.test(location.hash)) {
    location.replace(`asv.html${location.hash}`);
    return;
  }
  const visit = ++visits;
  const { title, page } = await draw(here().view, here().params);
  if (visit !== visits) return;

  const main = document.querySelector("main");
  main.replaceChildren(el("div", page));
  main.dataset.view = location.hash;
  document.title = `${title} · gemmwatch`;
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.setAttribute("aria-current", tab.getAttribute("href") === `#/${here().view}` ? "page" : "false");
  }
  if (moved) main.focus({ preventScroll: true });
  restoreScroll();
}

addEventListener("hashchange", () => show(true));
show(false);
