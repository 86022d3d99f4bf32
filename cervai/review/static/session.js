// Talking to the server. A decision shows at once as pending, and as saved only once it is on disk.

import { button, fill, h } from "./dom.js";

const STOPPED = "cervai review does not answer, so nothing can be saved. Start it again, and open the address that it prints.";
const WATCH_EVERY = 1500;
const PATIENCE = 120_000;

const known = new Map(); // By cell: {decision, at}, where `at` is the clock when it was asked for.
const pending = new Map(); // By cell: {decision, action}.
const history = [];
const alerts = new Map();
let clock = 0;
let unsaved = 0;
let saves = Promise.resolve();
let seen = {};

export const about = {};
/** `decided`: some cell shows otherwise. `saved`: an own action. `changed`: another's, or an undo. */
export const events = new EventTarget();
const tell = (name) => events.dispatchEvent(new Event(name));
const element = (id) => document.getElementById(id);

export async function ask(path, body) {
  const sent = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response;
  try {
    response = await fetch(`api/${path}`, { ...sent, signal: AbortSignal.timeout(PATIENCE) });
  } catch {
    throw new Error(STOPPED);
  }
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** For an answer that holds `cells`, whose decisions are noted. */
export async function askCells(path) {
  await saves;
  const at = ++clock;
  const answer = await ask(path);
  note(Object.fromEntries(answer.cells.map((cell) => [cell.id, cell.decision])), at);
  return answer;
}

export async function refresh(cells) {
  const at = ++clock;
  note(await ask("decisions", { cells: cells.map((cell) => cell.id) }), at);
  tell("decided");
}

function note(decisions, at) {
  for (const [id, decision] of Object.entries(decisions)) {
    if (!(known.get(id)?.at > at)) known.set(id, { decision, at });
  }
}

export const decisionOf = (cell) => (pending.get(cell.id) ?? known.get(cell.id))?.decision ?? null;
export const isPending = (cell) => pending.has(cell.id);
export const settled = () => saves;
export const who = () => element("who").value.trim();
export const announce = (text) => fill(element("news"), text);

/** Shows a `text` across the page, or takes that kind of alert away. */
export function warn(kind, text, closable = false) {
  if ((alerts.get(kind)?.text ?? "") === (text ?? "")) return;
  const close = closable && button("Close", "", () => warn(kind, ""));
  alerts.set(kind, { text, shown: text && h("div.alert.line", h("span.grow", text), close) });
  fill(element("alerts"), [...alerts.values()].map((each) => each.shown));
}

/** Actions reach the server in the order in which they were made. Resolves to whether it is saved. */
function save(path, body, words, finish = () => {}) {
  unsaved++;
  fill(element("saving"), "Saving…");
  announce(words);
  saves = saves.then(async () => {
    let saved = false;
    try {
      const answer = await ask(path, body);
      note(answer.decisions, ++clock);
      if (answer.revision === seen.revision + 1) seen.revision++;
      saved = true;
    } catch (error) {
      const cause = error.message === STOPPED ? "" : error.message;
      warn("unsaved", `Not saved: ${words}. ${cause}`, true);
      announce("");
    }
    finish(saved);
    if (!--unsaved) fill(element("saving"), saved ? "✓ Saved" : "Not saved");
    element("undo").disabled = !history.length;
    tell("decided");
    if (saved) tell("saved");
    return saved;
  });
  return saves;
}

/** A new action, unless nobody has given a name. `back` shows its place again after an undo. */
function begin(words, back) {
  if (!who()) {
    announce("Type your name first.");
    element("who").focus();
    return null;
  }
  const step = { action: crypto.randomUUID(), words, back };
  history.push(step);
  return step;
}

function forget(step) {
  if (history.includes(step)) history.splice(history.indexOf(step), 1);
}

/** `choice` has the `answer`, and perhaps a `label` and `adding`. Returns whether it was sent. */
export function decide(cells, choice, words, back) {
  const step = begin(words, back);
  if (!step) return false;
  for (const cell of cells) {
    const label = choice.answer === "confirmed" ? cell.prediction : choice.label;
    const decision = choice.answer === "cleared" ? null : { answer: choice.answer, label };
    pending.set(cell.id, { decision, action: step.action });
  }
  tell("decided");
  const body = { ...choice, action: step.action, who: who(), cells: cells.map((cell) => cell.id) };
  save("decide", body, words, (saved) => {
    for (const cell of cells) if (pending.get(cell.id)?.action === step.action) pending.delete(cell.id);
    if (!saved) forget(step);
  });
  return true;
}

export async function sign(slide, grade, note) {
  const words = grade ? `${slide.name} signed off as ${grade}` : `${slide.name} opened again`;
  const step = begin(words);
  if (!step) return false;
  const body = { action: step.action, who: who(), slide: slide.id, version: slide.version, grade, note };
  return save("sign", body, words, (saved) => saved || forget(step));
}

export async function undo() {
  const step = history.pop();
  if (!step) return announce("Nothing to undo.");
  const body = { action: crypto.randomUUID(), who: who(), undoes: step.action };
  if (!(await save("undo", body, `Undone: ${step.words}`))) return;
  step.back?.();
  tell("changed");
}

/** Notices what other tabs and `screen` do, and when the server stops. */
async function watch() {
  try {
    const at = clock;
    const state = await ask("state");
    warn("server", state.fault);
    if (!unsaved && at === clock) {
      const changed = seen.edition && (state.revision !== seen.revision || state.edition !== seen.edition);
      seen = state;
      if (changed) tell("changed");
    }
  } catch (error) {
    warn("server", error.message);
  }
  setTimeout(watch, WATCH_EVERY);
}

export async function start() {
  Object.assign(about, await ask("about"));
  element("who").value = sessionStorage.who ?? about.who;
  element("who").oninput = () => (sessionStorage.who = element("who").value);
  addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
  await watch();
}
