// Talking to the server. A decision shows at once as pending, and as saved only once it is on disk.

import { button, fill, h } from "./dom.js";

const STOPPED = "cervai review does not answer, so nothing can be saved. Start it again, and open the address that it prints.";
const WATCH_EVERY = 1500;
const PATIENCE = 120_000;

const known = new Map(); // By cell: {decision, at}, where `at` is the clock when it was asked for.
const pending = new Map(); // By cell: {decision, action}.
const alerts = new Map();
let history = [];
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

/** Without a name, nothing can be saved. */
function isNamed() {
  if (who()) return true;
  announce("Type your name first.");
  element("who").focus();
  return false;
}

/**
 * Resolves to whether it is saved. Actions reach the server in the order in which they were made.
 * `expected` has the decision that each cell shows meanwhile, by its id.
 */
function save(path, { action, words }, values, expected = new Map()) {
  const body = { ...values, action, who: who(), cells: [...expected.keys()] };
  for (const [id, decision] of expected) pending.set(id, { decision, action });
  unsaved++;
  fill(element("saving"), "Saving…");
  announce(words);
  tell("decided");
  saves = saves.then(async () => {
    const saved = await send(path, body, words);
    for (const id of expected.keys()) if (pending.get(id)?.action === action) pending.delete(id);
    if (!saved) history = history.filter((step) => step.action !== action);
    if (!--unsaved) fill(element("saving"), saved ? "✓ Saved" : "Not saved");
    element("undo").disabled = !history.length;
    tell("decided");
    if (saved) tell("saved");
    return saved;
  });
  return saves;
}

async function send(path, body, words) {
  try {
    const answer = await ask(path, body);
    note(answer.decisions, ++clock);
    if (answer.revision === seen.revision + 1) seen.revision++;
    return true;
  } catch (error) {
    const earlier = alerts.get("unsaved")?.text ? " Earlier actions failed too." : "";
    warn("unsaved", `Not saved: ${words}.${earlier} ${error.message === STOPPED ? "" : error.message}`, true);
    announce("");
    return false;
  }
}

/**
 * `choice` has the `answer`, and perhaps a `label` and `adding`. After an undo, `back` shows the
 * cells again. Returns whether it was sent.
 */
export function decide(cells, choice, words, back) {
  if (!isNamed()) return false;
  const each = (decision) => new Map(cells.map((cell) => [cell.id, decision(cell)]));
  const step = { action: crypto.randomUUID(), words, back, before: each(decisionOf) };
  const { answer, label } = choice;
  history.push(step);
  save("decide", step, choice, each((cell) =>
    answer === "cleared" ? null : { answer, label: answer === "confirmed" ? cell.prediction : label }));
  return true;
}

export async function sign(slide, grade, note) {
  if (!isNamed()) return false;
  const words = grade ? `${slide.name} signed off as ${grade}` : `${slide.name} opened again`;
  const step = { action: crypto.randomUUID(), words };
  history.push(step);
  return save("sign", step, { slide: slide.id, version: slide.version, grade, note });
}

export async function undo() {
  if (!history.length) return announce("Nothing to undo.");
  if (!isNamed()) return;
  const step = history.pop();
  const own = { action: crypto.randomUUID(), words: `Undo of ${step.words}` };
  const saved = save("undo", own, { undoes: step.action }, step.before);
  step.back?.();
  if (await saved) tell("changed");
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
