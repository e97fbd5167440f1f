// The views without questions: the instructions, the end of the attempt, and errors.

import { setContentHtml } from "./content.js";
import { cloneTemplate, createElement } from "./dom.js";
import { formatList, formatMinutes, formatNumber, translate } from "./translation.js";

/** Build the view of a waiting attempt, with the rules that apply to its time limit. */
export function buildInstructions({ instructions, language, minutes, unanswered }, onStart) {
  const view = cloneTemplate("instructions");
  setContentHtml(view.querySelector(".instructions"), instructions, language);
  view.querySelector(".time-limit").textContent = translate(
    "Time limit: {duration} from when you press Start. The clock keeps running if you close this page.",
    { duration: formatMinutes(minutes) },
  );
  view.querySelector(unanswered === "wrong" ? ".unanswered-ignored" : ".unanswered-wrong").remove();
  if (minutes === null) for (const rule of view.querySelectorAll(".timed")) rule.remove();
  view.querySelector("button").onclick = onStart;
  return view;
}

export function buildError(message) {
  const view = cloneTemplate("error");
  view.querySelector("p").textContent = message;
  return view;
}

/** Build the view for a deadline that passed without word from the server. */
export function buildOfflineTimeout(client) {
  const view = cloneTemplate("offline-timeout");
  for (const question of client.view.page.questions) {
    const { number } = question;
    const saved = question.answered ? question.choice : question.query ? null : question.draft;
    const chosen = client.getChoice(question);
    const sentences = [
      saved === null
        ? translate("Question {number}: no answer was saved.", { number })
        : translate("Question {number}: answer {letter} was saved.", { number, letter: isolateResponse(question, saved) }),
    ];
    if (chosen !== null && chosen !== saved && !client.getQuery(question)) {
      const letter = isolateResponse(question, chosen);
      sentences.push(translate("The server has not confirmed your choice of {letter}.", { letter }));
    }
    view.querySelector("ul").append(createElement("li", sentences.join(" ")));
  }
  return view;
}

/** Enclose a typed response in directional isolates, so that the sentence around it cannot reorder it. */
function isolateResponse({ type }, response) {
  const isolate = { numeric: "\u2066", text: "\u2068" }[type];
  return isolate ? `${isolate}${response}\u2069` : response;
}

/** Build the view of an ended attempt. `result` is null while the administrator withholds it. */
export function buildResult({ view: { status, result, unanswered, language, unresolved = [] }, lateNumbers }) {
  const view = cloneTemplate("result");
  const isExpired = status === "expired";
  view.querySelector("h2").textContent = isExpired ? translate("Time ran out") : translate("You have finished");
  view.querySelector(".verdict").textContent = formatVerdict(result);
  view.querySelector(".skills").append(...buildSkillGroups(result?.skills ?? [], language));
  if (result?.details_html) {
    setContentHtml(view.querySelector(".score-details"), result.details_html, document.documentElement.lang);
  }
  // Beside a scaled score, a count of right answers could seem to contradict the verdict.
  const notes = [];
  if (!result) {
    notes.push(translate("Your result will appear here once it is released. You can also open your link again later."));
  } else if (result.verdict === null) {
    notes.push(translate("There is no result, because no scored question was answered."));
  } else if (result.scaled_score === null && result.max_points > result.scored) {
    notes.push(translate("Points on scored questions: {points} of {max_points}.", result));
  } else if (result.scaled_score === null && result.scored !== null) {
    notes.push(translate("Correct answers to scored questions: {right} of {scored}.", result));
  }
  if (isExpired && unanswered === "wrong" && result?.verdict) {
    notes.push(translate("The questions that you did not answer or did not reach counted as wrong."));
  }
  if (unresolved.length) {
    const numbers = formatList(unresolved);
    notes.push(translate("Your entry was unclear, so it is not an answer to these questions: {numbers}.", { numbers }));
  }
  if (lateNumbers.size) {
    const numbers = formatList([...lateNumbers].toSorted((a, b) => a - b));
    notes.push(translate("Your last choice arrived too late to count for these questions: {numbers}.", { numbers }));
  }
  view.querySelector(".note").append(...notes.map((note) => createElement("p", note)));
  return view;
}

function formatVerdict(result) {
  if (!result?.has_default_label) return result?.label ?? "";
  return result.verdict === "master" ? translate("Passed") : translate("Not passed");
}

/** Build a heading and a list for each group of SkillViews that has any. */
function buildSkillGroups(skills, language) {
  const groups = [
    [translate("Skills you have mastered"), (skill) => skill.mastered],
    [translate("What to learn next"), (skill) => skill.ready],
    [translate("To learn later"), (skill) => skill.mastered === false && !skill.ready],
    [translate("Not assessed"), (skill) => skill.mastered === null],
  ];
  return groups.flatMap(([heading, isMember]) => {
    const list = createElement("ul");
    list.append(...skills.filter(isMember).map((skill) => buildSkill(skill, language)));
    return list.children.length ? [createElement("h3", heading), list] : [];
  });
}

/** Build one skill's list item, with its probability clamped to 1–99%. */
function buildSkill({ label, probability, advice }, language) {
  const listItem = createElement("li");
  listItem.append(Object.assign(createElement("bdi", label, "skill"), { lang: language }));
  if (probability !== null) {
    const percent = formatNumber(Math.min(0.99, Math.max(0.01, probability)), { style: "percent" });
    listItem.append(" ", createElement("span", translate("({percent} likely to be mastered)", { percent }), "muted"));
  }
  if (advice) setContentHtml(listItem.appendChild(createElement("div")), advice, language);
  return listItem;
}
