// Every page works without this file. It adds keys and live updates.
"use strict";

const POLL_MS = 2500;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

function move(by) {
  const stops = all("[data-stop]");
  const at = stops.findIndex((stop) => stop.contains(document.activeElement));
  const next = at < 0 ? stops.find((stop) => stop.getBoundingClientRect().top > 40) : stops[at + by];
  next?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const step = document.activeElement.closest(".step");
  const ofStep = { r: "a.button", m: "[data-mark]" }[event.key];
  const target = (ofStep && step?.querySelector(ofStep)) || all("[data-key]").find((it) => it.dataset.key === event.key);
  if (event.key === "j" || event.key === "k") move(event.key === "j" ? 1 : -1);
  else if (!target) return;
  else {
    target.focus();
    target.click();
  }
  event.preventDefault();
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) {
    getSelection().selectAllChildren(target.previousElementSibling);
    navigator.clipboard?.writeText(target.previousElementSibling.textContent).then(() => (target.textContent = "Copied"));
  }
  if (target.matches("[data-mark]")) {
    const fields = document.querySelector("#mark form").elements;
    document.querySelector("#mark").open = true;
    fields.status.value = "failed";
    fields.step.value = target.dataset.mark;
    fields.expect_call.value = target.dataset.call ?? fields.expect_call.value;
    (target.dataset.call ? fields.expect_call : fields.note).focus();
  }
});

async function refresh() {
  const revision = await fetch("/revision");
  if (!revision.ok || (await revision.text()) === document.body.dataset.revision) return;
  const fresh = parse(await (await fetch(location.href)).text());
  const focused = document.activeElement.id;
  for (const old of all("[data-live]")) {
    const now = fresh.getElementById(old.id);
    if (!now) continue;
    const folds = all("details", now);
    all("details", old).forEach((fold, index) => folds[index] && (folds[index].open = fold.open));
    if (!now.isEqualNode(old)) old.replaceWith(now);
  }
  document.body.dataset.revision = fresh.body.dataset.revision;
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function poll() {
  const started = Date.now();
  if (!document.hidden && getSelection().isCollapsed) await refresh().catch(() => {});
  // A slow search must not keep the server busy.
  if (document.querySelector("[data-live]")) setTimeout(poll, Math.max(POLL_MS, 10 * (Date.now() - started)));
}
if (document.querySelector("[data-live]")) setTimeout(poll, POLL_MS);
