"use strict";
const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const numeric = heading.classList.contains("n");
  table.querySelectorAll("[aria-sort]").forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyOf = (row) => {
    const cell = row.cells[heading.cellIndex];
    if (!numeric) return cell.textContent === "\u2013" ? null : cell.textContent;
    return "key" in cell.dataset ? Number(cell.dataset.key.replace("inf", "Infinity")) : null;
  };
  const rows = Array.from(table.tBodies[0].rows, (row) => [keyOf(row), row]);
  // Undefined values go last, in both directions.
  rows.sort(([a], [b]) =>
    a === null || b === null ? (a === null) - (b === null) : sign * (numeric ? a - b : collator.compare(a, b)),
  );
  table.tBodies[0].append(...rows.map(([, row]) => row));
}

document.addEventListener("click", (event) => {
  const heading = event.target.closest(".sortable th");
  if (heading) sortBy(heading);
  // In a notebook's frame, a link to "#id" would load the notebook itself.
  const link = event.target.closest("a[href^='#']");
  if (link && window !== window.parent) {
    event.preventDefault();
    document.getElementById(link.getAttribute("href").slice(1)).scrollIntoView();
  }
});

// Where a table is too wide for a phone or for paper, each row wraps, and each value carries its heading.
for (const table of document.querySelectorAll(".stacks")) {
  const names = Array.from(table.tHead.rows[0].cells, (heading) => heading.textContent);
  for (const row of table.tBodies[0].rows) names.forEach((name, place) => (row.cells[place].dataset.name = name));
}

window.addEventListener("beforeprint", () => {
  document.querySelectorAll("details.conventions").forEach((details) => (details.open = true));
});
