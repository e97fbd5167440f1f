// The current page of an open attempt: choosing, the state of each draft, and submission.

import { readControls, updateControls, updateQuery } from "./controls.js";
import { getElement, setText } from "./dom.js";
import { buildPage } from "./questions.js";
import { formatList, translate } from "./translation.js";

/** Build the current page, and connect its controls to `client`. */
export function buildOpenPage(client) {
  const { page, language } = client.view;
  const view = buildPage(page, language);
  const range = { part: page.number, first: page.questions[0].number, last: page.questions.at(-1).number };
  view.querySelector("h2").textContent =
    range.first === range.last
      ? translate("Part {part}: question {first}", range)
      : translate("Part {part}: questions {first} to {last}", range);
  for (const { number } of page.questions) {
    const card = view.querySelector(`#question-${number}`);
    card.oninput = (event) => client.saveDraft(number, readControls(card), event.target.type === "text");
    card.onchange = () => client.flushDrafts();
    card.querySelector(".clear").onclick = () => replaceChoice(client, number, null);
  }
  view.querySelector(".submit").onclick = () => {
    if (!client.pendingCommand) confirmSubmission(client);
  };
  return view;
}

/** Save a response on behalf of a button that then disappears, so the focus moves to the question's control. */
function replaceChoice(client, number, choice) {
  getElement(`question-${number}`).querySelector("input").focus();
  client.saveDraft(number, choice);
}

/** Move the focus to the first entry that prevented a submission. */
export function focusQueriedEntry(client) {
  const input = getElement(`question-${client.findQueriedQuestion().number}`)?.querySelector("input");
  input?.focus({ preventScroll: true });
  input?.scrollIntoView({ block: "center" });
}

/** Display the choices and whether each is saved, without rebuilding the page or moving the focus. */
export function updateOpenPage(client) {
  const { questions } = client.view.page;
  const isSubmitting = client.pendingCommand !== null;
  for (const question of questions) {
    const card = getElement(`question-${question.number}`);
    const choice = client.getChoice(question);
    updateControls(card, choice, question.answered || isSubmitting);
    updateQuery(card, client.getQuery(question), (reading) => replaceChoice(client, question.number, reading));
    card.querySelector(".clear").hidden = choice === null || question.answered || isSubmitting;
    card.classList.toggle("unsaved", client.pendingDrafts.has(question.number) && client.isOffline);
    setText(card.querySelector(".save-status"), describeSaveStatus(client, question));
  }
  const openCount = listUnansweredNumbers(client).length + questions.filter((entry) => client.getQuery(entry)).length;
  const counts = { answered: questions.length - openCount, total: questions.length };
  setText(document.querySelector(".answered-count"), translate("Answered: {answered} of {total}", counts));
  const button = document.querySelector(".submit");
  button.ariaDisabled = String(isSubmitting);
  setText(button, isSubmitting ? translate("Submitting…") : translate("Submit and continue"));
}

function describeSaveStatus(client, question) {
  if (question.answered) return question.choice === null ? translate("Skipped") : translate("Submitted");
  if (client.getQuery(question)) return translate("Does not count yet");
  if (!client.pendingDrafts.has(question.number)) return question.draft === null ? "" : translate("Saved");
  return client.isOffline ? translate("Not saved yet") : translate("Saving…");
}

function listUnansweredNumbers(client) {
  const isUnanswered = (question) => !question.answered && client.getChoice(question) === null;
  return client.view.page.questions.filter(isUnanswered).map((question) => question.number);
}

/** Submit a complete page. Otherwise name the unanswered questions and ask; the focus starts on going back. */
function confirmSubmission(client) {
  if (client.findQueriedQuestion()) return focusQueriedEntry(client);
  const numbers = listUnansweredNumbers(client);
  if (!numbers.length) return client.submitPage();
  const dialog = getElement("submit-dialog");
  dialog.querySelector("h2").textContent =
    numbers.length === 1
      ? translate("Question {number} has no answer", { number: numbers[0] })
      : translate("Questions {numbers} have no answer", { numbers: formatList(numbers) });
  dialog.querySelector(".go-back").onclick = () => {
    dialog.close();
    const card = getElement(`question-${numbers[0]}`);
    card.focus({ preventScroll: true });
    card.scrollIntoView();
  };
  dialog.querySelector(".confirm").onclick = () => {
    dialog.close();
    client.submitPage();
  };
  dialog.showModal();
}
