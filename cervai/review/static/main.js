// The frame of the page: which screen shows, and where the keys go.

import { adaptScreen } from "./adapt.js";
import { empty, fill, h } from "./dom.js";
import * as session from "./session.js";
import { slideScreen } from "./slide.js";
import { teachScreen } from "./teach.js";
import { worklistScreen } from "./worklist.js";

const SCREENS = { worklist: worklistScreen, slide: slideScreen, teach: teachScreen, adapt: adaptScreen };
const main = document.querySelector("main");
const help = document.getElementById("keys");
let leaving = new AbortController();

function fail(error) {
  const back = h("a", { href: "#/", onclick: () => setTimeout(route) }, "Back to the worklist");
  fill(main, empty("This cannot be shown", error.message, back));
}

/** A screen draws into `root`, and hears the session's events and the keys until it is left. */
function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [, asked, argument] = location.hash.split("/");
  const name = Object.hasOwn(SCREENS, asked) ? asked : "worklist";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.screen === name.replace("slide", "worklist") ? "page" : null;
  }
  document.activeElement.blur();
  const root = h("div.screen", h("p.empty.quiet", "Opening…"));
  const guarded = (work) => async (...given) => {
    try {
      return await work(...given);
    } catch (error) {
      if (!signal.aborted) {
        leaving.abort();
        fail(error);
      }
    }
  };
  const on = (event, work) => session.events.addEventListener(event, guarded(work), { signal });
  fill(main, root);
  guarded(SCREENS[name])({ root, on, guarded, signal }, argument);
}

/** Digits go by their place, since French keyboards need Shift for them. */
function keyOf(event) {
  const digit = /^Digit(\d)$/.exec(event.code)?.[1];
  if (digit && !"+-?".includes(event.key)) return digit;
  return event.key.length === 1 ? event.key.toLowerCase() : event.key;
}

function onKey(event) {
  const key = keyOf(event);
  if (document.querySelector("dialog[open]")) return;
  if (event.target.matches("input, select, textarea")) {
    if (key === "Enter" || key === "Escape") event.target.blur();
    return;
  }
  const withControl = event.ctrlKey || event.metaKey;
  const pressesControl = event.target.matches("a, button") && (key === "Enter" || key === " ");
  if (event.altKey || pressesControl || (withControl && key !== "z" && key !== "a")) return;
  if (key === "z") return event.repeat || event.shiftKey || session.undo();
  if (key === "?") return help.showModal();
  const detail = { key, shift: event.shiftKey, repeat: event.repeat };
  const passed = session.events.dispatchEvent(new CustomEvent("key", { detail, cancelable: true }));
  if (!passed) event.preventDefault();
}

for (const [id, act] of Object.entries({ undo: session.undo, help: () => help.showModal() })) {
  document.getElementById(id).onclick = (event) => {
    event.currentTarget.blur();
    act();
  };
}
document.getElementById("close-keys").onclick = () => help.close();

try {
  await session.start();
  for (const link of document.querySelectorAll("nav a[hidden]")) link.hidden = !session.about.abnormal.length;
  addEventListener("hashchange", route);
  addEventListener("keydown", onKey);
  route();
} catch (error) {
  fail(error);
}
