// Added to asv's own page: a link to the board that follows the case on show.
"use strict";

$(function () {
  const link = $('<a id="to-the-board">').appendTo($("<li>").insertBefore("#nav-li-"));

  function follow() {
    const { location: [benchmark], params } = $.asv.parse_hash_string(window.location.hash);
    const ids = new Set((params["p-case"] ?? []).map((label) => label.slice(1, -1).split(" [")[0]));
    const chosen = ["machine", "host", "line"].filter((key) => params[key]?.length === 1).map((key) => [key, params[key][0]]);
    const op = /^(\w+)\.track_/.exec(benchmark)?.[1];
    if (ids.size === 1) {
      const query = [["id", ...ids], ...chosen].map((pair) => pair.map(encodeURIComponent).join("=")).join("&");
      link.text("This case on the board").attr("href", `index.html#/case?${query}`);
    } else if (op) {
      link.text("These cases on the board").attr("href", `index.html#/cases?filter=${op}:`);
    } else {
      link.text("Board").attr("href", "index.html");
    }
  }

  $(window).on("hashchange", follow);
  follow();
});
