// The candidate page: selects the view for the attempt's state, and polls for changes made elsewhere.

import { AttemptClient } from "./attempt.js";
import { cancelRepeatedClick } from "./clicks.js";
import { getElement, replaceView, setText } from "./dom.js";
import { buildError, buildInstructions, buildOfflineTimeout, buildResult } from "./messages.js";
import { buildOpenPage, focusQueriedEntry, updateOpenPage } from "./page.js";
import { updateTimer } from "./timer.js";
import { translate } from "./translation.js";

const POLL_SECONDS = { open: 30, withheld: 10, overdue: 0.5 };
/** How long after the deadline a silent server counts as unreachable. */
const EXPIRY_GRACE_SECONDS = 2;

const client = new AttemptClient(location.hash.slice(1).match(/^[\w-]*/)[0]);
let renderedKey = null;

const isOverdue = () => client.secondsLeft !== null && client.secondsLeft <= 0;

/** Return a key that changes whenever the view must be rebuilt, and the function that builds it. */
function selectView() {
  const { view } = client;
  if (client.isLinkInvalid) {
    const message = translate("This link is not valid. Check that all of it was copied, or ask your administrator.");
    return ["invalid", () => buildError(message)];
  }
  if (view.status === "waiting") {
    if (client.wasOverridden) {
      return ["refused", () => buildError(translate("Too few questions are left for a retake. Tell your administrator."))];
    }
    return ["waiting", () => buildInstructions(view, () => client.startAttempt())];
  }
  if (view.status !== "open") {
    return [JSON.stringify([view.result, client.lateNumbers.size]), () => buildResult(client)];
  }
  if (isOverdue() && (client.isOffline || client.secondsLeft < -EXPIRY_GRACE_SECONDS)) {
    return ["overdue", () => buildOfflineTimeout(client)];
  }
  return [view.page.number, () => buildOpenPage(client)];
}

function describeProblem() {
  if (client.isOffline) return translate("No connection. Keep this page open: it will keep trying.");
  if (!client.wasOverridden || client.view.status !== "open") return "";
  return translate("Your answers were changed in another window or on another device. This page now shows them.");
}

function render() {
  const { view } = client;
  setText(getElement("request-error"), describeProblem());
  if (view) {
    setText(getElement("title"), view.title);
    getElement("title").lang = view.language;
    setText(getElement("name"), view.name);
  } else if (!client.isLinkInvalid) {
    return;
  }
  const [key, buildView] = selectView();
  if (key !== renderedKey) replaceView(buildView());
  renderedKey = key;
  if (key === view?.page?.number) updateOpenPage(client);
  updateTimer(client.isLinkInvalid ? null : client.secondsLeft);
}

/** Ask for expiry, added time, another device's drafts, or a result that has been released. */
function pollServer() {
  const { view } = client;
  if (!view || view.status === "waiting" || view.result) return;
  const state = isOverdue() ? "overdue" : view.status === "open" ? "open" : "withheld";
  if (client.secondsSinceResponse > POLL_SECONDS[state]) client.refresh();
}

client.addEventListener("change", render);
client.addEventListener("query", () => focusQueriedEntry(client));
addEventListener("click", cancelRepeatedClick, { capture: true });
addEventListener("hashchange", () => location.reload());
addEventListener("beforeunload", (event) => {
  if (!client.isLinkInvalid && (client.pendingDrafts.size || client.pendingCommand)) event.preventDefault();
});
document.addEventListener("visibilitychange", () => (document.hidden ? client.flushDrafts() : client.refresh()));
setInterval(() => {
  render();
  pollServer();
}, 250);
client.refresh();
