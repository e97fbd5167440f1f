// The controls of one question: radio buttons, checkboxes or a text field. A response is always one string.

import { setContentHtml } from "./content.js";
import { cloneTemplate, createElement } from "./dom.js";
import { translate } from "./translation.js";

/** Build the controls of a QuestionView in its `card`, after a hint on how to respond. */
export function buildControls(card, question, language) {
  const { number, type, options } = question;
  const hint = card.querySelector(".hint");
  hint.id = `hint-${number}`;
  hint.textContent = listHints(question).join(" ");
  const container = card.querySelector(".options");
  if (type === "numeric" || type === "text") return container.append(buildEntry(question, language));
  if (type === "multiple-response") card.querySelector("fieldset").setAttribute("aria-describedby", hint.id);
  for (const [letter, html] of Object.entries(options)) {
    const option = cloneTemplate("option");
    const inputType = type === "choice" ? "radio" : "checkbox";
    Object.assign(option.querySelector("input"), { type: inputType, name: card.id, value: letter });
    option.querySelector("b").textContent = letter;
    setContentHtml(option.querySelector("span"), html, language, option);
    container.append(option);
  }
}

function listHints({ type, scoring, units, case_sensitive: isCaseSensitive }) {
  if (type === "multiple-response") {
    const rules = {
      "plus-minus": translate("Each wrong choice cancels a right one, and selecting everything earns nothing."),
      "all-or-nothing": translate("Only a completely right selection earns credit."),
      weights: translate("A wrong choice may reduce your credit."),
    };
    return [translate("Select all that apply."), rules[scoring]];
  }
  if (type === "numeric") {
    const hints = [translate("Enter a whole number, a decimal or a fraction.")];
    if (units.length) hints.push(translate("You may add one of these units: {units}.", { units: units.join(", ") }));
    return hints;
  }
  return isCaseSensitive ? [translate("Capital and small letters count as different.")] : [];
}

/** Build a text field. Its keyboard is the full one, since a phone's decimal keypad may lack "-" and "/". */
function buildEntry({ number, type }, language) {
  const entry = cloneTemplate("entry");
  const [input, label, query] = ["input", "label > span", ".query"].map((selector) => entry.querySelector(selector));
  label.id = `label-${number}`;
  query.id = `query-${number}`;
  Object.assign(input, { lang: language, dir: type === "numeric" ? "ltr" : "auto", className: type });
  input.setAttribute("aria-labelledby", `number-${number} ${label.id}`);
  input.setAttribute("aria-describedby", `hint-${number} ${query.id}`);
  return entry;
}

/** Return the response that the controls hold, or null. The server refuses control characters. */
export function readControls(card) {
  const field = card.querySelector(".entry input");
  if (!field) return Array.from(card.querySelectorAll("input:checked"), (input) => input.value).join(",") || null;
  const text = field.value.toWellFormed().replace(/[\x00-\x1f\x7f-\x9f]/g, " ");
  return text.trim() ? text : null;
}

/** Display `choice`. A field that already holds it is not assigned, so that its caret stays. */
export function updateControls(card, choice, isDisabled) {
  const isCurrent = readControls(card) === choice;
  for (const input of card.querySelectorAll("input")) {
    input.disabled = isDisabled;
    if (input.type !== "text") input.checked = choice?.split(",").includes(input.value) ?? false;
    else if (!isCurrent) input.value = choice ?? "";
  }
}

/** Display a QueryView, or none for null. `onResolve` receives the reading that the candidate selects. */
export function updateQuery(card, query, onResolve) {
  const region = card.querySelector(".query");
  if (!region || region.dataset.query === JSON.stringify(query)) return;
  region.dataset.query = JSON.stringify(query);
  card.querySelector("input").ariaInvalid = query && "true";
  if (!query) return region.replaceChildren();
  if (query.reason === "unreadable") {
    return region.replaceChildren(createElement("p", translate("This cannot be read as a number. Correct it or clear it.")));
  }
  const labels = [translate("The whole number"), translate("The decimal number")];
  const buttons = query.readings.map((reading, index) => {
    const button = Object.assign(createElement("button", `${labels[index]} `, "secondary"), { type: "button" });
    button.append(Object.assign(createElement("bdi", reading), { dir: "ltr" }));
    button.onclick = () => onResolve(reading);
    return button;
  });
  region.replaceChildren(createElement("p", translate("This can be read in two ways. Which do you mean?")), ...buttons);
}
