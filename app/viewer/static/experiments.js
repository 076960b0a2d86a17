// The forms that start work. They work without this file, which adds the running estimate.
"use strict";

for (const form of document.querySelectorAll("form[data-preview]")) {
  const parse = (html) => new DOMParser().parseFromString(html, "text/html");
  let timer, asked = 0;
  const preview = async () => {
    const mine = ++asked;
    const answer = await fetch(form.dataset.preview, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    const shown = parse(await answer.text()).body.childNodes;
    if (answer.ok && mine === asked) document.getElementById("preview").replaceChildren(...shown);
  };
  // Another step can be another agent's, with its own prompt, tools and model.
  form.elements.from_step.addEventListener("change", async () => {
    const filled = () => new URLSearchParams(new FormData(form)).toString();
    const sent = filled();
    const answer = await fetch(form.dataset.redraw, { method: "POST", body: new URLSearchParams(sent) });
    const fresh = parse(await answer.text());
    if (!answer.ok || sent !== filled()) return;
    for (const old of form.querySelectorAll("[data-of-step]")) old.replaceWith(fresh.getElementById(old.id));
  });
  form.addEventListener("input", ({ target }) => {
    if (target.matches("textarea")) target.classList.toggle("edited", target.value !== target.defaultValue);
    clearTimeout(timer);
    timer = setTimeout(preview, 250);
  });
  form.addEventListener("submit", (event) => {
    if (form.ariaBusy) return event.preventDefault();
    const button = event.submitter, label = button.textContent;
    if (!button.dataset.busy) return;
    clearTimeout(timer);
    form.ariaBusy = "true";
    button.textContent = button.dataset.busy;
    addEventListener("pageshow", () => ((form.ariaBusy = null), (button.textContent = label)), { once: true });
  });
}
