// The author's preview: the candidate's views, with each item's name and key. Nothing is sent to the server.

import { createElement, getElement } from "./dom.js";
import { buildInstructions, buildResult } from "./messages.js";
import { buildPage } from "./questions.js";
import { setCatalog } from "./translation.js";

const main = getElement("main");
const preview = JSON.parse(main.dataset.preview);
const { language } = preview;

/** Create an element with English text, which candidates do not see. */
const createAnnotation = (tag, text) => Object.assign(createElement(tag, text, "annotation"), { lang: "en", dir: "ltr" });

function buildPreviewPage(page) {
  const view = buildPage(page, language);
  view.querySelector("h2").replaceWith(createAnnotation("h2", page.name));
  view.querySelector(".submission").remove();
  const passage = view.querySelector(".passage");
  if (passage) passage.ariaLabel = page.name;
  passage?.removeAttribute("aria-labelledby");
  for (const { number, item, key, keyed_options: letters, pretest } of page.questions) {
    const card = view.querySelector(`#question-${number}`);
    for (const letter of letters) card.querySelector(`input[value="${letter}"]`).closest("label").classList.add("key");
    const description = `Key: ${key} (${pretest ? "pretest item " : ""}${item})`;
    card.querySelector(".actions").replaceChildren(createAnnotation("p", description));
  }
  return view;
}

setCatalog(preview.translation);
Object.assign(getElement("title"), { textContent: preview.title, lang: language });
document.title = `Preview – ${preview.title}`;
const instructions = buildInstructions(preview, null);
instructions.querySelector("button").disabled = true;
main.append(instructions, ...preview.pages.map(buildPreviewPage));
if (preview.skills.length) {
  const result = { verdict: "", scored: null, skills: preview.skills };
  main.append(buildResult({ view: { status: "finished", result, language }, lateNumbers: new Set() }));
}
