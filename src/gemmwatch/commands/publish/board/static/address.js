// The address holds the view: its page, its search, its range and which lists are open.
"use strict";

function address(view, params = {}) {
  const encode = (text) => encodeURIComponent(text).replace(/%(2F|3A|2C|3D|2B)/g, decodeURIComponent);
  const query = Object.entries(params).filter(([, value]) => value).map(([name, value]) => `${name}=${encode(value)}`).join("&");
  return `#/${view}${query && "?"}${query}`;
}

// A plus is itself and not a space, because ids and builds have them.
function here() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)/.exec(location.hash);
  return { view, params: Object.fromEntries(new URLSearchParams(query.replaceAll("+", "%2B"))) };
}

const link = (view, params, ...children) => el("a", { href: address(view, params) }, children);

// A link to this page with some parameters changed. It keeps up with what `remember` adds.
function variantLink(changes, current, text) {
  const node = el("a.variant", { "aria-current": current && "true" }, text);
  node.follow = () => node.setAttribute("href", address(here().view, { ...here().params, ...changes }));
  node.follow();
  return node;
}

function remember(changes) {
  const main = document.querySelector("main");
  const drawn = main.dataset.view === location.hash;
  history.replaceState(history.state, "", address(here().view, { ...here().params, ...changes }));
  if (drawn) main.dataset.view = location.hash;
  for (const node of document.querySelectorAll("a.variant")) node.follow();
}

const openLists = () => here().params.open?.split(",") ?? [];

function rememberList(key, open) {
  remember({ open: [...openLists().filter((each) => each !== key), ...(open ? [key] : [])].join(",") });
}

// A page is drawn after its data has come, which is too late for the browser to restore its scroll.
history.scrollRestoration = "manual";
let scrolling;

function rememberScroll() {
  if (document.querySelector("main").dataset.view === location.hash) history.replaceState({ scroll: scrollY }, "");
}

function restoreScroll() {
  const target = document.querySelector("main .target");
  if (target && !history.state) target.scrollIntoView({ block: "center" });
  else scrollTo(0, history.state?.scroll ?? 0);
}

addEventListener("click", rememberScroll, { capture: true });
addEventListener("beforeunload", rememberScroll);
addEventListener("scroll", () => {
  clearTimeout(scrolling);
  scrolling = setTimeout(rememberScroll, 100); // browsers limit how often the history may be written
});
