// A passage beside its questions. The candidate's page and the author's preview both use it.

import { setContentHtml } from "./content.js";
import { buildControls } from "./controls.js";
import { cloneTemplate, getElement } from "./dom.js";
import { translate } from "./translation.js";

/** Build the view of a PageView. Each question is a `.question` element, in the page's order. */
export function buildPage({ passage, questions }, language) {
  const view = cloneTemplate("page");
  const cards = questions.map((question) => buildQuestion(question, language));
  view.querySelector(".questions").prepend(...cards);
  if (passage) {
    setContentHtml(view.querySelector(".passage"), passage, language);
    attachPassageDialog(view, passage, language);
  } else {
    for (const element of view.querySelectorAll(".passage, .show-passage")) element.remove();
  }
  return view;
}

/** Build one question. It is in no form, so that Enter submits nothing. */
function buildQuestion(question, language) {
  const { number, html } = question;
  const card = cloneTemplate("question");
  const [legend, stem] = [card.querySelector("legend"), card.querySelector(".stem")];
  card.id = `question-${number}`;
  legend.id = `number-${number}`;
  stem.id = `stem-${number}`;
  legend.textContent = translate("Question {number}", { number });
  setContentHtml(stem, html, language);
  card.querySelector("fieldset").setAttribute("aria-labelledby", `${legend.id} ${stem.id}`);
  card.querySelector(".clear").setAttribute("aria-describedby", legend.id);
  buildControls(card, question, language);
  return card;
}

/** On a narrow screen, each question opens the passage over itself, where it was last read. */
function attachPassageDialog(view, passage, language) {
  const dialog = getElement("passage-dialog");
  const body = dialog.querySelector(".dialog-body");
  let scrollOffset = 0;
  for (const button of view.querySelectorAll(".show-passage")) {
    button.onclick = () => {
      setContentHtml(body, passage, language);
      dialog.showModal();
      body.scrollTop = scrollOffset;
      body.onscroll = () => dialog.open && (scrollOffset = body.scrollTop);
    };
  }
}
