// The attempt's state, and its synchronization with the server. Requests are serial and idempotent, and each
// is repeated until the server acknowledges it. The token stays in the URL's fragment, so tabs and users of
// one browser share no storage.

import { setCatalog } from "./translation.js";

const REQUEST_TIMEOUT_MS = 8000;
const MAX_RETRY_DELAY_MS = 3000;
/** The pause in typing after which a draft is sent. */
const DEBOUNCE_MS = 600;
/** With less time left than this, every keystroke is sent at once. */
const MIN_DEBOUNCE_SECONDS_LEFT = 15;

/** An HTTP error that a retry would not resolve. */
class RequestRejectedError extends Error {
  constructor(status) {
    super(`The server responded with status ${status}.`);
    this.status = status;
  }
}

/** Dispatches "change" whenever a public field changes, and "query" when an entry cancels a submission. */
export class AttemptClient extends EventTarget {
  /** The latest AttemptView, or null before the first. */
  view = null;
  /** The choices that the server has not acknowledged, by question number. */
  pendingDrafts = new Map();
  /** The start or submission that the server has not acknowledged. */
  pendingCommand = null;
  /** The numbers of the questions whose last choice arrived after the deadline. */
  lateNumbers = new Set();
  /** Whether another window or device overrode the candidate's last action. */
  wasOverridden = false;
  isOffline = false;
  isLinkInvalid = false;

  #token;
  #catalogLanguage = null;
  #receivedAt = { monotonic: 0, wall: 0 };
  #isRefreshDue = false;
  #isSynchronizing = false;
  #endRetryDelay = () => {};
  #debounceTimer = null;

  constructor(token) {
    super();
    this.#token = token;
    addEventListener("online", () => this.#endRetryDelay());
  }

  /** The age of `view`. Only the wall clock advances while a device sleeps. */
  get secondsSinceResponse() {
    const { monotonic, wall } = this.#receivedAt;
    return Math.max(performance.now() - monotonic, Date.now() - wall) / 1000;
  }

  /** The time until the deadline, which is negative after it, or null if no clock runs. */
  get secondsLeft() {
    const seconds = this.view?.seconds_left ?? null;
    return seconds === null ? null : seconds - this.secondsSinceResponse;
  }

  /** Return the response to display for a QuestionView, whether or not it is saved. */
  getChoice(question) {
    if (question.answered) return question.choice;
    const pending = this.pendingDrafts.get(question.number);
    return pending ? pending.choice : question.draft;
  }

  /** Return the QueryView of a question's displayed entry, or null. */
  getQuery(question) {
    return this.pendingDrafts.has(question.number) ? null : question.query;
  }

  findQueriedQuestion() {
    return this.view.page?.questions.find((question) => this.getQuery(question));
  }

  refresh() {
    if (this.#isSynchronizing) return;
    this.#isRefreshDue = true;
    this.#synchronize();
  }

  startAttempt() {
    this.pendingCommand = { method: "POST", path: "/start" };
    this.#handleAction();
  }

  saveDraft(number, choice, isTyping = false) {
    const storedVersion = this.#findQuestion(number).draft_version;
    const version = Math.max(storedVersion, this.pendingDrafts.get(number)?.version ?? 0) + 1;
    this.pendingDrafts.set(number, { choice, version, isDelayed: false });
    clearTimeout(this.#debounceTimer);
    if (!isTyping || (this.secondsLeft ?? Infinity) < MIN_DEBOUNCE_SECONDS_LEFT) return this.#handleAction();
    this.#debounceTimer = setTimeout(() => this.flushDrafts(), DEBOUNCE_MS);
    this.dispatchEvent(new Event("change"));
  }

  /** Send any draft that is waiting for a pause in typing. */
  flushDrafts() {
    if (this.pendingDrafts.size) this.#handleAction();
  }

  /** Submit the displayed choices. A question without one keeps any draft from another device. */
  submitPage() {
    const { number, questions } = this.view.page;
    const entries = questions.map((question) => [question.number, this.getChoice(question)]);
    const choices = Object.fromEntries(entries.filter(([, choice]) => choice !== null));
    this.pendingCommand = { method: "PUT", path: `/pages/${number}`, body: { choices } };
    this.#handleAction();
  }

  #findQuestion(number) {
    return this.view.page?.questions.find((question) => question.number === number);
  }

  #handleAction() {
    this.wasOverridden = false;
    this.dispatchEvent(new Event("change"));
    this.#endRetryDelay();
    this.#synchronize();
  }

  /** Send requests until nothing is pending, with exponential backoff and jitter after a failure. */
  async #synchronize() {
    if (this.#isSynchronizing) return;
    this.#isSynchronizing = true;
    let delayMs = 400;
    while (!this.isLinkInvalid && (this.pendingDrafts.size || this.pendingCommand || this.#isRefreshDue)) {
      try {
        await this.#sendNextRequest();
        this.isOffline = false;
      } catch (error) {
        this.isLinkInvalid = [401, 404].includes(error.status);
        this.isOffline = !this.isLinkInvalid;
        for (const draft of this.pendingDrafts.values()) draft.isDelayed = true;
      }
      if (this.isLinkInvalid && !this.view) await this.#loadCatalog(navigator.language).catch(() => {});
      this.dispatchEvent(new Event("change"));
      if (this.isOffline) {
        await new Promise((resolve) => setTimeout((this.#endRetryDelay = resolve), delayMs * (0.5 + Math.random())));
        delayMs = Math.min(2 * delayMs, MAX_RETRY_DELAY_MS);
      }
    }
    this.#isSynchronizing = false;
  }

  async #sendNextRequest() {
    if (this.pendingDrafts.size) {
      await this.#sendDraft(...this.pendingDrafts.entries().next().value);
    } else if (this.pendingCommand && this.findQueriedQuestion()) {
      this.pendingCommand = null;
      this.dispatchEvent(new Event("change"));
      this.dispatchEvent(new Event("query"));
    } else if (this.pendingCommand) {
      const isAccepted = await this.#sendChange(this.pendingCommand);
      this.wasOverridden = !isAccepted && this.view.status !== "expired";
      this.pendingCommand = null;
    } else {
      await this.#fetchView({ method: "GET", path: "" });
    }
    this.#isRefreshDue = false;
  }

  async #sendDraft(number, draft) {
    const body = { choice: draft.choice, version: draft.version };
    const isAccepted = await this.#sendChange({ method: "PUT", path: `/drafts/${number}`, body });
    if (this.pendingDrafts.get(number) !== draft) return; // The candidate has chosen again.
    const question = this.#findQuestion(number);
    // Another device has changed the draft. A choice made just now replaces it; one made offline does not.
    if (!isAccepted && question && !question.answered && !draft.isDelayed && question.draft_version >= body.version) {
      draft.version = question.draft_version + 1;
      return;
    }
    this.pendingDrafts.delete(number);
    if (isAccepted) return;
    if (this.view.status !== "expired") this.wasOverridden = true;
    else if (draft.choice !== null) this.lateNumbers.add(number);
  }

  /** Resolve to whether the server accepted the change. In either case `view` is current afterwards. */
  async #sendChange(request) {
    try {
      await this.#fetchView(request);
      return true;
    } catch (error) {
      // A submission gets 422 if another device has left an entry that is queried.
      if (![409, 422].includes(error.status)) throw error;
      await this.#fetchView({ method: "GET", path: "" });
      return false;
    }
  }

  async #fetchView({ method, path, body }) {
    const view = await fetchJson(`/api/attempt${path}`, {
      method,
      headers: { Authorization: `Bearer ${this.#token}`, "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
    });
    const receivedAt = { monotonic: performance.now(), wall: Date.now() };
    await this.#loadCatalog(view.language);
    this.view = view;
    this.#receivedAt = receivedAt;
  }

  async #loadCatalog(language) {
    if (language === this.#catalogLanguage) return;
    setCatalog(await fetchJson(`/translations/${language}`));
    this.#catalogLanguage = language;
  }
}

/** Resolve to a response's JSON. An error page that is not JSON, such as a proxy's, has no `status`. */
async function fetchJson(url, options = {}) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  const data = await response.json();
  if (!response.ok) throw new RequestRejectedError(response.status);
  return data;
}
