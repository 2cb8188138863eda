// The page reads well without this: it adds one run at a time, sorting and the theme switch.
"use strict";

const score = (run) => Number.parseFloat(run.dataset.score);

function follow() {
  const runs = [...document.querySelectorAll(".run")];
  if (!runs.length) return;
  const target = document.getElementById(location.hash.slice(1));
  const lowest = runs.reduce((low, run) => (score(run) < score(low) || Number.isNaN(score(low)) ? run : low));
  const shown = target?.closest(".run") ?? lowest;
  for (const run of runs) run.hidden = run !== shown;
  for (const link of document.querySelectorAll("#overview a")) {
    link.closest("tr").classList.toggle("current", link.hash === `#${shown.id}`);
  }
  target?.scrollIntoView();
}

function sortBy(header) {
  const ascending = header.ariaSort !== "ascending";
  for (const other of header.parentNode.children) other.ariaSort = null;
  header.ariaSort = ascending ? "ascending" : "descending";
  const body = header.closest("table").tBodies[0];
  const rows = [...body.rows].map((row) => {
    const cell = row.cells[header.cellIndex];
    return { row, key: "value" in cell.dataset ? Number.parseFloat(cell.dataset.value) : cell.textContent };
  });
  // What is unknown stays last, whichever way the rest goes.
  const known = rows.filter(({ key }) => !Number.isNaN(key));
  known.sort((a, b) => (a.key < b.key ? -1 : a.key > b.key ? 1 : 0) * (ascending ? 1 : -1));
  body.append(...[...known, ...rows.filter(({ key }) => Number.isNaN(key))].map(({ row }) => row));
}

for (const header of document.querySelectorAll(".sortable th")) {
  header.addEventListener("click", () => sortBy(header));
}

const theme = document.getElementById("theme");
theme.hidden = false;
theme.addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
});

addEventListener("hashchange", follow);
follow();
