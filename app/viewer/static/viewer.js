// Every page works without this file. It adds keys, live updates, and help with forms and long texts.
"use strict";

const POLL_MS = 2500;
const ANSWER_WITHIN_MS = 10000;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// Keys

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
  else if (!target || event.repeat) return; // a key that is held down must not answer for the next run too
  else {
    openFoldsAround(target);
    target.focus();
    target.click();
  }
  event.preventDefault();
});

// Clicks

document.addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches("[data-copy]")) {
    getSelection().selectAllChildren(target.previousElementSibling);
    navigator.clipboard?.writeText(target.previousElementSibling.textContent).then(() => (target.textContent = "Copied"));
  }
  if (target.matches("[data-mark]")) startMark(target.dataset.mark, target.dataset.call);
  if (target.matches("[data-rest]")) {
    event.preventDefault();
    showRest(target);
  }
});

function startMark(step, call) {
  const form = document.querySelector("#mark form");
  form.parentElement.open = true;
  const isSameStep = form.elements.step.value === step;
  form.elements.status.value = "failed";
  form.elements.step.value = step;
  if (!call) return form.elements.note.focus();

  const fields = all("[name=expect_call]", form);
  const tool = call.slice(0, call.indexOf("=") + 1);
  // A stored correction of this call is edited, not doubled. Two calls to one tool in a step need one each.
  const isOnlyCallToTool = all(`[data-mark="${step}"][data-call]`).filter((it) => it.dataset.call.startsWith(tool)).length === 1;
  let field = fields.find((it) => it.dataset.corrects === call || (isSameStep && isOnlyCallToTool && it.value.startsWith(tool)));
  if (!field) {
    field = fields.find((it) => !it.value.trim() || it.value === it.dataset.corrects) ?? addFieldAfter(fields.at(-1));
    field.value = field.dataset.corrects = call;
  }
  field.focus();
}

function addFieldAfter(last) {
  const field = Object.assign(document.createElement("textarea"), { name: last.name, className: last.className, rows: 1 });
  field.ariaLabel = "Another expected call";
  last.closest(".fields").append(field);
  return field;
}

async function showRest(link) {
  const address = new URL(location.href);
  address.searchParams.append("whole", link.dataset.rest);
  link.textContent = "Loading…";
  const html = await fetch(address).then((answer) => answer.text(), () => "");
  const rest = parse(html).getElementById(`rest-${link.dataset.rest}`);
  if (!rest) {
    link.textContent = "The rest could not be loaded. Try again";
    return;
  }
  const place = scrollY;
  link.previousElementSibling.append(rest);
  link.remove();
  scrollTo(scrollX, place);
  history.replaceState(history.state, "", address); // so that a reload or a live update keeps it
}

// The names and tags that the filters offer are fetched only when they are about to be needed.
document.querySelector(".filters")?.addEventListener("focusin", offerNamesAndTags, { once: true });

async function offerNamesAndTags() {
  const answer = await fetch("/offered").catch(() => null);
  if (!answer?.ok) return;
  for (const [kind, values] of Object.entries(await answer.json())) {
    document.getElementById(`offered-${kind}`).replaceChildren(...values.map((value) => new Option("", value)));
  }
}

// Links into a transcript

function openFoldsAround(node) {
  for (let fold = node.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
}

// The place that the address names is unfolded, and the text that was searched for is lit in it.
function revealTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (!target) return;
  const wasFolded = target.closest("details:not([open])");
  openFoldsAround(target);
  if (wasFolded) target.scrollIntoView();
  const found = findText(target, new URLSearchParams(location.search).get("q"));
  if (!found) return;
  openFoldsAround(found.startContainer.parentElement);
  CSS.highlights?.set("found", new Highlight(found));
  const { bottom } = found.getBoundingClientRect();
  if (bottom > innerHeight - 40) scrollBy(0, bottom - innerHeight / 2);
}

function findText(root, text) {
  if (!text) return null;
  const wanted = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu");
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const match = node.parentElement.closest("summary, .kind") ? null : wanted.exec(node.data);
    if (!match) continue;
    const range = new Range();
    range.setStart(node, match.index);
    range.setEnd(node, match.index + match[0].length);
    return range;
  }
  return null;
}

addEventListener("hashchange", revealTarget);
addEventListener("load", revealTarget);

// Live updates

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

// A proxy answers with an error of its own when the server behind it is gone.
async function checkServer() {
  const answer = await fetch("/alive", { signal: AbortSignal.timeout(ANSWER_WITHIN_MS) }).catch(() => null);
  const notice = document.getElementById("server-gone");
  const said =
    answer?.status === 401
      ? "You are signed out. Reload the page to sign in again."
      : "The server does not answer, so this page may be out of date. It goes on by itself when runback serve is running again.";
  notice.hidden = Boolean(answer?.ok);
  if (!notice.hidden && notice.textContent !== said) notice.textContent = said;
  return notice.hidden;
}

async function poll() {
  let took = 0;
  if (!document.hidden && (await checkServer()) && document.querySelector("[data-live]") && getSelection().isCollapsed) {
    const started = Date.now();
    await refresh().catch(() => {});
    took = Date.now() - started;
  }
  setTimeout(poll, Math.max(POLL_MS, Math.min(10 * took, 60000))); // a slow search must not keep the server busy
}
if (!("signingIn" in document.body.dataset)) setTimeout(poll, POLL_MS);
