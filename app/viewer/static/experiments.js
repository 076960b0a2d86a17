// The pages that start work and follow it. They work without this file.
// It adds the running estimate, keeps what was typed through a reload, and shows progress as it happens.
"use strict";

{
  const TYPING_MS = 250;
  const PROGRESS_MS = 500;
  const LIST_MS = 1500;
  const CARRIED = "runback form";

  const parseHtml = (html) => new DOMParser().parseFromString(html, "text/html");
  const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  const notice = (text) => Object.assign(document.createElement("p"), { className: "problem", role: "alert", textContent: text });

  // The answer as a document, or null if there is none.
  async function fetchPage(address, fields) {
    try {
      const answer = await fetch(address, fields && { method: "POST", body: new URLSearchParams(fields) });
      return answer.ok ? parseHtml(await answer.text()) : null;
    } catch {
      return null;
    }
  }

  function wasTypedIn(form) {
    return [...form.querySelectorAll("input, textarea, option:checked")].some((field) => {
      if (field.type === "checkbox") return field.checked !== field.defaultChecked;
      if (field.matches("option")) return !field.defaultSelected && field.index > 0;
      return field.type !== "hidden" && field.value !== field.defaultValue;
    });
  }

  async function enhance(form) {
    const answers = () => new URLSearchParams(new FormData(form)).toString();
    const redrawn = (fields) => fetchPage(form.getAttribute("action"), fields);
    let timer;
    let isPreviewing = false;
    let arriving; // a draft that the form does not show yet
    const draft = () => arriving ?? answers();

    // The draft belongs to this entry of the history, so a reload and Back find it, and a new visit does not.
    function keepDraft() {
      try {
        history.replaceState({ draft: draft() }, "", form.dataset.address);
      } catch {} // Safari limits how often; the next key press keeps it
    }

    // One request at a time, until the preview is that of the form as it now stands.
    async function preview() {
      if (isPreviewing) return;
      isPreviewing = true;
      let sent, fresh;
      do {
        sent = answers();
        fresh = await fetchPage(form.dataset.preview, sent);
      } while (sent !== answers());
      isPreviewing = false;
      if (!fresh) return;
      const box = form.querySelector("#preview");
      if (box.querySelector("details[open]")) fresh.querySelector("details")?.setAttribute("open", "");
      box.replaceChildren(...fresh.body.childNodes);
      box.ariaBusy = null;
    }

    // This can take seconds on a large selection, and a reload or another filter meanwhile must not lose the draft.
    async function restore(fields) {
      arriving = fields;
      keepDraft();
      form.inert = true;
      const fresh = (await redrawn(fields))?.querySelector("form[data-preview]");
      if (!fresh) return form.before(notice("What you typed could not be loaded. Reload the page to try again."));
      form.replaceChildren(...fresh.childNodes);
      form.inert = false;
      arriving = undefined;
      keepDraft();
    }

    // Another step can be another agent's, with its own prompt, tools and model.
    async function showStep() {
      const sent = answers();
      const fresh = await redrawn(sent);
      if (!fresh || sent !== answers()) return;
      for (const old of form.querySelectorAll("[data-of-step]")) old.replaceWith(fresh.getElementById(old.id));
      keepDraft();
    }

    form.addEventListener("input", ({ target }) => {
      if (target.matches("textarea") && target.value !== target.defaultValue) target.classList.add("edited");
      if (target.matches("[data-redraws]")) showStep();
      keepDraft();
      form.querySelector("#preview").ariaBusy = "true";
      clearTimeout(timer);
      timer = setTimeout(preview, TYPING_MS);
    });
    form.addEventListener("submit", (event) => {
      if (event.submitter?.value !== "preview") return;
      event.preventDefault();
      preview();
    });
    addEventListener("pageshow", (event) => event.persisted && preview());

    // Other filters make a new page, and what was typed goes along.
    const carry = () => sessionStorage.setItem(CARRIED, JSON.stringify([form.getAttribute("action"), draft()]));
    document.querySelector("form.filters")?.addEventListener("submit", carry);
    for (const link of document.querySelectorAll(".chips a")) link.addEventListener("click", carry);
    const [carriedFrom, carried] = JSON.parse(sessionStorage.getItem(CARRIED) ?? "[]");
    sessionStorage.removeItem(CARRIED);

    if (history.state?.draft && !form.dataset.address) {
      await restore(history.state.draft);
    } else if (carriedFrom === form.getAttribute("action")) {
      const fields = new URLSearchParams(carried);
      fields.set("selection", form.elements.selection.value);
      await restore(fields.toString());
    } else if (wasTypedIn(form)) {
      keepDraft(); // someone was quicker than this file
      preview();
    } else if (form.dataset.address) {
      keepDraft(); // the answer to a POST, which a reload must not send again
    }
  }

  async function follow(box) {
    for (;;) {
      await pause(PROGRESS_MS);
      const fresh = await fetchPage(box.dataset.progress);
      if (fresh && !fresh.body.hasChildNodes()) return location.reload(); // it has ended
      if (fresh) box.replaceChildren(...fresh.body.childNodes);
    }
  }

  async function keepCurrent(list) {
    for (;;) {
      await pause(LIST_MS);
      const activity = document.hidden ? null : await fetchPage("/comparisons/activity");
      if (!activity || activity.body.textContent === list.dataset.activity) continue;
      const started = Date.now();
      const fresh = (await fetchPage(location.href))?.getElementById(list.id);
      if (!fresh) continue;
      const focused = document.activeElement.id;
      list.replaceChildren(...fresh.childNodes);
      list.dataset.activity = fresh.dataset.activity;
      if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
      await pause(5 * (Date.now() - started)); // a long list must not keep the store from the work
    }
  }

  document.querySelectorAll("form[data-preview]").forEach(enhance);
  document.querySelectorAll("[data-progress]").forEach(follow);
  document.querySelectorAll("[data-activity]").forEach(keepCurrent);
}
