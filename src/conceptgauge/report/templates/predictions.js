// Single predictions: choosing one, and what each concept added to it.

const ofPredictions = (name) => document.getElementById(`prediction-${name}`);
const predictionDialog = document.getElementById("prediction");
const CASES_AT_ONCE = 12;
let openedCase = null;

const isWrong = (own) => own.label !== null && own.label !== own.prediction;
const signed = (value) => `${value < 0 ? "\u2212" : "+"}${numberText(Math.abs(value))}`;
const named = (text) => element("bdi", {}, /^\s|\s$/.test(text) ? JSON.stringify(text) : text);
const note = (...children) => element("p", { className: "note" }, ...children);

function inputOf({ sample, text }) {
  const { jpeg, name } = samples[sample];
  if (text) return element("blockquote", { dir: "auto" }, ...text.map(([piece]) => piece));
  return jpeg ? element("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: name }) : element("span", {}, name);
}

const outcomeOf = (own) => [element("b", {}, "Predicted ", named(own.prediction)), ...(isWrong(own) ? [", labelled ", named(own.label)] : [])];

function caseButton(group, cases, place) {
  const own = cases[place];
  const noun = sets.find((set) => set.name === group.set).noun;
  const concept = own.strongest_of ?? own.parts.find(([, value]) => value > 0)?.[0];
  const opening = own.strongest_of === null ? ["Most for ", own.target === own.prediction ? "it" : named(own.target), ": "] : ["Strong in "];
  const reason = concept === undefined ? [] : [...opening, named(titleOf(noun, concept))];
  const onclick = () => openCase(group, cases, place);
  return element("button", { type: "button", onclick }, inputOf(own), element("span", {}, ...outcomeOf(own)), element("span", {}, ...reason));
}

function caseList(group, title, cases, open) {
  const grid = element("div", { className: "cases" });
  const more = element("button", { type: "button", className: "action" }, "Show more");
  const extend = () => {
    const start = grid.children.length;
    grid.append(...cases.slice(start, start + CASES_AT_ONCE).map((_, offset) => caseButton(group, cases, start + offset)));
    more.hidden = grid.children.length === cases.length;
    return grid.children[start];
  };
  more.onclick = () => extend().focus();
  extend();
  return element("details", { open, hidden: !cases.length }, element("summary", {}, title), grid, more);
}

function listCases() {
  const group = explained[ofPredictions("set").selectedIndex];
  const chosen = group.cases.filter((own) => own.strongest_of === null);
  const wrong = chosen.filter(isWrong);
  const cut = wrong.length < group.wrong ? `. These are the ${wrong.length} that the concepts move most` : "";
  ofPredictions("list").replaceChildren(
    ...(group.wrong === 0 ? [note("No prediction differs from its label.")] : []),
    caseList(group, `Wrong: ${countText(group.wrong ?? 0)} of ${countText(group.total)}${cut}`, wrong, true),
    caseList(group, `${wrong.length ? "Other predictions" : "Predictions"} that the concepts move most`, chosen.filter((own) => !isWrong(own)), !wrong.length),
    caseList(group, "The strongest samples of the largest concepts", group.cases.filter((own) => own.strongest_of !== null), false),
  );
}

// A name, a value, and a bar that leaves the middle to the right if the value is for the target.
function term(name, value, scale, ...notes) {
  const bar = element("i", { className: value < 0 ? "against" : "" });
  const width = (50 * Math.abs(value)) / scale;
  Object.assign(bar.style, { width: `${width}%`, marginLeft: `${value < 0 ? 50 - width : 50}%` });
  return element("div", {}, element("h5", {}, name, element("span", {}, signed(value))), element("div", { className: "bar" }, bar), ...notes);
}

function partRow(set, own, [concept, value, amount, example], scale) {
  const place = set.concepts.indexOf(concept);
  const name = element(place < 0 ? "span" : "button", {}, named(titleOf(set.noun, concept)));
  if (place >= 0) name.dataset.concept = JSON.stringify([set.name, concept]);
  const figures = (examples, caption) => {
    const made = examples.map((each) => exampleFigure(each, set, samples, false));
    made.forEach((figure, position) => (examples[position][2] ? figure.lastChild.replaceChildren(position ? "" : caption) : null));
    return element("div", { className: own.text ? "texts" : "pictures" }, ...made);
  };
  const others = (set.examples[place] ?? []).filter(([sample]) => sample !== own.sample).slice(0, own.text ? 2 : 4);
  const said = note(`Its mean amount here is ${signed(amount)}${amount < 0 ? ", so the sample is short of it" : ""}.`);
  return element("div", { className: "part" }, term(name, value, scale, said), figures(example?.[2] ? [example] : [], "here"), figures(others, "strongest"));
}

function openCase(group, cases, place) {
  openedCase = { group, cases, place };
  const own = cases[place];
  const set = sets.find((each) => each.name === group.set);
  const remainder = [[`All other ${set.noun}s`, own.others], ["What remains without any of them", own.rest], ["Error of this breakdown", own.error]];
  const scale = Math.max(...own.parts.map(([, value]) => Math.abs(value)), ...remainder.map(([, value]) => Math.abs(value))) || 1;
  const output = own.versus === null
    ? ["The logit of ", named(own.target), " minus the others' mean is "]
    : ["The log-odds of ", named(own.target), " against ", named(own.versus), " are "];
  const sum = element("p", {}, ...output, element("b", {}, signed(own.output)), ". The parts below add up to that. Blue ones speak for it, and red ones against.");
  const hasMarks = own.parts.some(([, , , example]) => example?.[2]);
  ofPredictions("title").replaceChildren(...outcomeOf(own));
  ofPredictions("body").replaceChildren(
    element("div", { className: "subject" }, inputOf(own), element("div", {}, sum, note(samples[own.sample].name))),
    ...own.parts.map((each) => partRow(set, own, each, scale)),
    ...remainder.filter(([, value]) => Math.abs(value) > scale / 1000).map(([name, value]) => element("div", { className: "part" }, term(name, value, scale))),
    note(hasMarks ? `What is marked is the top of the ${set.noun}'s range within that one sample, however little of it there is.` : ""),
  );
  if (!predictionDialog.open) predictionDialog.showModal();
  predictionDialog.scrollTop = 0;
}

for (const [name, by] of [["previous", -1], ["next", 1]]) {
  ofPredictions(name).addEventListener("click", () => {
    const { group, cases, place } = openedCase;
    openCase(group, cases, (place + by + cases.length) % cases.length);
  });
}
const hasOneMetric = explained.every((group) => group.id === explained[0].id);
ofPredictions("set").append(...explained.map((group) => element("option", {}, hasOneMetric ? group.set : `${group.set} (${group.id})`)));
ofPredictions("set").addEventListener("change", listCases);
ofPredictions("close").addEventListener("click", () => predictionDialog.close());
listCases();
