// Keyboard shortcuts. The pages also work without this script.
addEventListener("keydown", (event) => {
  // A held key must not run through several trials.
  if (event.repeat && /^(Enter|\d)$/.test(event.key)) return event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Enter" && event.target.closest("a, button, summary, input")) return;
  for (const button of document.querySelectorAll("button[data-key]")) {
    if (button.dataset.key === event.key) button.click();
  }
});
