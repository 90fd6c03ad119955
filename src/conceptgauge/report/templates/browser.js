// The concept browser: searching, sorting, and one concept in full.

const { sets, samples, explained } = JSON.parse(document.getElementById("concept-data").textContent);
const part = (name) => document.getElementById(`concept-${name}`);
const dialog = document.getElementById("concept");
const CARDS_AT_ONCE = 12;
const ROWS_OF_A_TABLE = 200;
const THRESHOLD_NOTE = "The threshold applies to single places of a map, which can reach far above its mean.";
const HAS_HISTORY = location.protocol !== "about:"; // a notebook's frame has no address of its own
let listed = {};
let opened = null;

for (const set of sets) {
  for (const table of set.tables) {
    table.rowsOf = set.concepts.map(() => []);
    table.concepts.forEach((concept, row) => table.rowsOf[concept].push(row));
    table.lead = table.columns.find((column) => column.name === table.rankBy);
    table.labelColumns = table.columns.filter((column) => column.labels && !column.isFlag);
    table.bestOf = table.rowsOf.map((rows) => highestRow(rows, table.lead));
  }
  set.scores = set.tables.flatMap((table) => table.columns.filter((column) => column.isScore).map((column) => [table, column]));
}

const currentSet = () => sets[part("set").selectedIndex];
const titleOf = (noun, name) => (/^\d+$/.test(name) ? `${noun} ${name}` : name);
const countText = (count) => count.toLocaleString("en");
const several = (set, count) => `${countText(count)} ${set.noun}${count === 1 ? "" : "s"}`;

function cellText(column, row) {
  if (column.labels) return column.labels[column.values[row]] ?? "\u2013";
  if (column.name.startsWith("p_") && column.values[row] > 0 && column.values[row] < 0.001) return column.values[row].toExponential(1);
  return numberText(column.values[row], column.whole);
}

function markedWords(set, concept) {
  const pieces = (set.examples?.[concept] ?? []).flatMap(([, , shown]) => (Array.isArray(shown) ? shown : []));
  return pieces.filter(([, level]) => level).map(([text]) => text);
}

// Each concept for which a name, label or marked word passes the test, with the rows of each table that did.
// The match is its own unless only lesser rows pass, as in a table of all pairs of units and labels.
function conceptsWhere(set, passes) {
  const hits = new Map();
  const hitOf = (concept) => hits.get(concept) ?? hits.set(concept, { concept, rows: new Map(), words: 0 }).get(concept);
  set.concepts.forEach((name, concept) => {
    if (passes(name)) hitOf(concept).isNamed = hitOf(concept).isOwn = true;
    const words = markedWords(set, concept).filter(passes).length;
    if (words) Object.assign(hitOf(concept), { words, isOwn: true });
  });
  for (const table of set.tables) {
    const passing = table.labelColumns.map((column) => [column.values, column.labels.map(passes)]);
    table.concepts.forEach((concept, row) => {
      if (!passing.some(([values, passed]) => passed[values[row]])) return;
      const { rows } = hitOf(concept);
      hitOf(concept).isOwn ||= !table.lead || row === table.bestOf[concept];
      (rows.get(table) ?? rows.set(table, []).get(table)).push(row);
    });
  }
  return [...hits.values()];
}

// Whole names come before parts of names, so that "train" does not also find "strainer".
function search(set, typed) {
  const query = typed.trim().toLowerCase().replace(/^(?:concept|unit|latent|prototype) +(?=\d+$)/, "");
  if (!query) return set.concepts.map((_, concept) => ({ concept, rows: new Map(), words: 0, isOwn: true }));
  const whole = conceptsWhere(set, (text) => text.trim().toLowerCase() === query);
  if (whole.length || /^\d+$/.test(query)) return whole;
  return conceptsWhere(set, (text) => text.toLowerCase().includes(query));
}

function highestRow(rows, column) {
  const valueOf = (row) => column?.values[row] ?? -Infinity;
  return rows.reduce((best, row) => (valueOf(row) > valueOf(best) ? row : best), rows[0]);
}

// Of a concept's rows in a table, those that the search found stand for it; of several, the highest.
const leadingRow = (hit, table, column) => highestRow(hit.rows.get(table) ?? table.rowsOf[hit.concept], column);

function ordered(set, hits) {
  const order = part("order").value;
  const sign = part("reversed").checked ? -1 : 1;
  if (order === "name") return hits.sort((a, b) => sign * collator.compare(set.concepts[a.concept], set.concepts[b.concept]));
  for (const hit of hits) {
    if (order === "match") {
      const scores = [...hit.rows.keys()].map((table) => table.lead?.values[leadingRow(hit, table, table.lead)] ?? 0);
      hit.key = hit.isNamed ? Number.MAX_VALUE : Math.max(...scores, hit.words || -Number.MAX_VALUE);
    } else if (order === "example") {
      hit.key = set.examples[hit.concept]?.[0]?.[1] ?? null;
    } else {
      const [table, column] = set.scores[order];
      hit.key = column.values[leadingRow(hit, table, column)] ?? null;
    }
  }
  const byPlace = (a, b) => (order === "match" ? sign : 1) * (a.concept - b.concept);
  return hits.sort((a, b) => (a.key === null) - (b.key === null) || sign * (b.key - a.key) || byPlace(a, b));
}

// It says where the value lies, and is no test.
function chanceText(table, column, row) {
  const cell = (name) => table.columns.find((each) => each.name === `${column.name}_${name}` || (column === table.lead && each.name === name))?.values[row] ?? null;
  const [value, level, low, high] = [column.values[row], cell("baseline"), cell("baseline_low"), cell("baseline_high")];
  if (value === null || level === null) return "";
  const side = ["lower than", "equal to", "higher than"][Math.sign(value - level) + 1];
  return `${side} chance (${numberText(level)})${low !== null && low <= value && value <= high ? " but within its band" : ""}`;
}

function rowText(table, column, row) {
  const labels = table.labelColumns.slice(0, 1).map((each) => titleOf(each.name, each.labels[each.values[row]] ?? ""));
  const scores = column ? [`${column.title} ${cellText(column, row)}`, chanceText(table, column, row)] : [];
  return [...labels, ...scores].filter(Boolean).join(", ");
}

// One line under a card's title: the row that it was found or sorted by. One that is set apart has its own row first.
function gist(set, hit, order) {
  let [table, column] = set.scores[order] ?? [];
  table ??= [...hit.rows.keys()][0] ?? set.tables.find((each) => each.lead && each.rowsOf[hit.concept].length);
  column ??= table?.lead;
  const row = table && leadingRow(hit, table, column);
  if (row === undefined) return "";
  const found = rowText(table, column, row);
  return hit.isOwn || !hit.rows.has(table) ? found : `${rowText(table, column, table.bestOf[hit.concept])}; also ${found}`;
}

function card(set, hit) {
  const title = element("button", { type: "button" }, element("bdi", {}, titleOf(set.noun, set.concepts[hit.concept])));
  const line = element("span", {}, gist(set, hit, part("order").value));
  const made = element("div", { className: "strip card" }, element("h5", {}, title, " ", line));
  if (set.examples) made.append(exampleStrip(set, hit.concept, samples, false));
  made.addEventListener("click", () => {
    title.focus();
    visit(set, hit.concept, (hit.isOwn ? listed.list : listed.others).map((each) => each.concept));
  });
  return made;
}

// `name` is "list" or "others".
function showMore(name) {
  const shown = part(name).children.length;
  const cards = listed[name].slice(shown, shown + CARDS_AT_ONCE).map((hit) => card(currentSet(), hit));
  part(name).append(...cards);
  part(`${name}-more`).hidden = part(name).children.length === listed[name].length;
  return cards;
}

function list() {
  const set = currentSet();
  const hits = ordered(set, search(set, part("query").value));
  listed = { list: hits.filter((hit) => hit.isOwn), others: hits.filter((hit) => !hit.isOwn) };
  const all = several(set, set.concepts.length);
  part("count").textContent = part("query").value.trim() ? `${countText(listed.list.length)} of ${all} found.` : `${all}.`;
  part("apart").hidden = !listed.others.length;
  part("apart").firstElementChild.textContent = `Set apart: ${several(set, listed.others.length)} whose best match is another`;
  for (const name in listed) {
    part(name).replaceChildren();
    showMore(name);
  }
}

// What the set's concepts match best, with how many do. Each label searches for itself.
function listLabels(set) {
  const table = set.tables.find((each) => each.lead && each.labelColumns.length);
  const column = table?.labelColumns[0];
  const counts = new Map();
  for (const label of table?.bestOf.map((row) => column.labels[column.values[row]]) ?? []) {
    if (label !== undefined) counts.set(label, (counts.get(label) ?? 0) + 1);
  }
  const buttons = [...counts].sort((a, b) => b[1] - a[1]).map(([label, count]) => {
    const onclick = () => {
      part("query").value = label;
      part("labels").open = false;
      list();
    };
    return element("button", { type: "button", className: "action", onclick }, element("bdi", {}, titleOf(column.name, label)), ` (${count})`);
  });
  part("labels").hidden = !counts.size;
  part("labels").replaceChildren(element("summary", {}, `What the ${set.noun}s match best, and how many do`), ...buttons);
}

function keptText(set) {
  const sentences = [];
  if (set.concepts.length < set.total) {
    const chosen = set.chosen ? `the ${countText(set.chosen)} that were chosen, then ` : "";
    sentences.push(`This page holds ${countText(set.concepts.length)} of ${countText(set.total)} ${set.noun}s: ${chosen}those that come first in a metric's table, then the most active.`);
  }
  if (set.missing) sentences.push(`To stay small, it leaves out ${countText(set.missing)} pictures, from the weakest up.`);
  if (sentences.length) sentences.push("To choose concepts, run: conceptgauge report RUN --concept NAME --concept 100-199 --out DIR");
  return sentences.join(" ");
}

function legendOf(set) {
  if (!set.examples) return ["The run stored no examples of this set."];
  const shown = set.examples.flatMap((examples) => examples ?? [])[0]?.[2];
  if (typeof shown === "string") {
    return [element("i", { className: "swatch region" }), `the top third of the ${set.noun}'s range in that picture; low areas are dimmed. Pictures are ranked by ${set.ranking}, which stands under each.`];
  }
  if (!set.concepts.some((_, concept) => markedWords(set, concept).length)) return ["The samples with the highest scores."];
  return [
    "The texts with the highest response at one token. Its range in each text: ",
    element("mark", { className: "level-2" }, "top third"), " ", element("mark", { className: "level-1" }, "middle third"),
  ];
}

function chooseSet() {
  const set = currentSet();
  const orders = [["match", "best match"], ["name", "name"], ...(set.examples ? [["example", "strongest example"]] : [])];
  orders.push(...set.scores.map(([table, column], place) => [place, `${table.title} \u00b7 ${column.title}`]));
  part("order").replaceChildren(...orders.map(([value, text]) => element("option", { value }, text)));
  part("kept").textContent = keptText(set);
  part("kept").hidden = !part("kept").textContent;
  part("legend").replaceChildren(...legendOf(set));
  listLabels(set);
  list();
}

function scoresOf(table, concept) {
  const rows = table.rowsOf[concept];
  const heading = element("h4", {}, table.title);
  if (table.single) {
    const pairs = table.columns.map((column) => element("div", {}, element("dt", {}, column.title), element("dd", {}, cellText(column, rows[0]))));
    const notes = table.columns.some(({ name }) => name === "threshold") ? [element("p", { className: "note" }, THRESHOLD_NOTE)] : [];
    return [heading, element("dl", { className: "scores" }, ...pairs), ...notes];
  }
  const classOf = (column) => (column.labels ? "" : "n");
  const headings = table.columns.map((column) => element("th", { scope: "col", className: classOf(column) }, element("button", { type: "button" }, column.title)));
  const lines = rows.slice(0, ROWS_OF_A_TABLE).map((row) => element("tr", {}, ...table.columns.map((column) => {
    const cell = element("td", { className: classOf(column) }, cellText(column, row));
    cell.dataset.name = column.title;
    if (!column.labels && column.values[row] !== null) cell.dataset.key = column.values[row];
    return cell;
  })));
  const className = table.columns.length > 3 ? "sortable stacks" : "sortable";
  const made = element("table", { className }, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...lines));
  const isCut = rows.length > ROWS_OF_A_TABLE || table.leftOut;
  const notes = isCut ? [element("p", { className: "note" }, "Some rows may be left out. The CSV file has them all.")] : [];
  return [heading, element("div", { className: "scroll", tabIndex: 0 }, made), ...notes];
}

// `among` are the concepts that Previous and Next step through.
function openConcept(set, concept, among) {
  opened = { set, among, place: among.indexOf(concept) };
  part("title").textContent = [titleOf(set.noun, set.concepts[concept]), set.name].filter(Boolean).join(" \u00b7 ");
  part("previous").hidden = part("next").hidden = among.length < 2;
  const examples = set.examples ? [exampleStrip(set, concept, samples, true), element("p", { className: "note" }, ...legendOf(set))] : [];
  const tables = set.tables.filter((table) => table.rowsOf[concept].length).flatMap((table) => scoresOf(table, concept));
  part("body").replaceChildren(element("p", {}, gist(set, { concept, rows: new Map() })), ...examples, ...tables);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

// An open card is one step in the history, so that going back closes it, and its address opens it again.
function visit(set, concept, among) {
  const address = `#${new URLSearchParams({ set: set.name, concept: set.concepts[concept] })}`;
  if (HAS_HISTORY && dialog.open) history.replaceState(history.state, "", address);
  else if (HAS_HISTORY) history.pushState("card", "", address);
  openConcept(set, concept, among);
}

function placeOf(name, concept) {
  const set = sets.find((each) => each.name === name);
  return [set, set?.concepts.indexOf(concept) ?? -1];
}

function addressed() {
  const address = new URLSearchParams(location.hash.slice(1));
  return placeOf(address.get("set"), address.get("concept"));
}

function followAddress() {
  const [set, place] = addressed();
  if (place >= 0) openConcept(set, place, [place]);
  else dialog.close();
}

function step(by) {
  const { set, among, place } = opened;
  visit(set, among.at((place + by) % among.length), among);
}

part("set").append(...sets.map((set) => element("option", {}, set.name || "labelled concepts")));
part("set").addEventListener("change", chooseSet);
for (const name of ["query", "order", "reversed"]) part(name).addEventListener("input", list);
part("query").form.addEventListener("submit", (event) => {
  event.preventDefault();
  part("list").querySelector("button")?.click();
});
for (const name of ["list", "others"]) {
  part(`${name}-more`).addEventListener("click", () => showMore(name)[0].querySelector("button").focus());
}
part("previous").addEventListener("click", () => step(-1));
part("next").addEventListener("click", () => step(1));
part("close").addEventListener("click", () => dialog.close());
document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-concept]");
  if (!link) return;
  const [set, place] = placeOf(...JSON.parse(link.dataset.concept));
  visit(set, place, [place]);
});
dialog.addEventListener("close", () => {
  if (dialog.open || addressed()[1] < 0) return;
  if (history.state === "card") history.back();
  else history.replaceState(null, "", "#concepts");
});
window.addEventListener("popstate", followAddress);
chooseSet();
followAddress();
