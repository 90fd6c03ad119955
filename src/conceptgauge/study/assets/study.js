// The pages also work without this script.
const SETTLE_MS = 500; // longer than the gap in a double tap or a double click
const main = document.querySelector("main");
const dialog = document.querySelector("dialog");

// A page takes an answer only once it has been in view for a moment, with its pictures.
const controls = main.querySelectorAll("button, a.button");
let ready = false;
let timer;

function setReady(value) {
  ready = value;
  for (const control of controls) control.ariaDisabled = value ? null : "true";
}

function settle() {
  clearTimeout(timer);
  setReady(false);
  if (document.readyState !== "complete" || document.hidden) return;
  const pictures = [...main.querySelectorAll("img:not([loading=lazy])")];
  const loaded = pictures.every((picture) => picture.naturalWidth > 0);
  document.getElementById("not-loaded").hidden = loaded;
  if (loaded) timer = setTimeout(setReady, SETTLE_MS, true);
}

settle();
addEventListener("pageshow", settle);
document.addEventListener("visibilitychange", settle);
main.addEventListener("submit", (event) => ready || event.preventDefault());
main.addEventListener("click", (event) => {
  if (!ready && event.target.closest("[aria-disabled]")) event.preventDefault();
});

// Enlarging a picture, with the model's answer and its caption.
main.addEventListener("click", (event) => {
  const link = event.target.closest("a.zoom");
  if (!link) return;
  event.preventDefault();
  const picture = link.querySelector("img").cloneNode();
  picture.classList.toggle("full-size", Boolean(link.closest(".whole")));
  const caption = link.closest("figure")?.querySelector("figcaption").cloneNode(true);
  const says = link.closest("li, .training")?.querySelector(".says").cloneNode(true);
  dialog.firstElementChild.replaceChildren(says ?? "", picture, caption ?? "");
  dialog.showModal();
});
dialog.addEventListener("click", () => {
  dialog.close();
  settle(); // an answer may lie under the finger
});

addEventListener("keydown", (event) => {
  // A held key must not run through several trials.
  if (event.repeat && /^(Enter|\d)$/.test(event.key)) return event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey || dialog.open) return;
  if (/^[1-9]$/.test(event.key)) choose(event.key - 1);
  if (event.key === "Enter" && !event.target.closest("a, button, summary")) {
    event.preventDefault();
    main.querySelector(".next")?.click();
  }
});

// A number chooses an option of the question that has the focus, or else of the first. The focus then moves on.
function choose(index) {
  const questions = [...main.querySelectorAll("fieldset, .choices")];
  const question = questions.find((each) => each.contains(document.activeElement)) ?? questions[0];
  const option = question?.querySelectorAll("input")[index];
  if (!option) return;
  option.checked = true;
  (questions[questions.indexOf(question) + 1]?.querySelector("input") ?? option).focus();
}
