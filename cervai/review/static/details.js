// What is known of a cell, in words.

import { h, score, time } from "./dom.js";
import { about, decisionOf, isPending } from "./session.js";

const ASIDE = { "not a cell": "✕ Not a cell", unsure: "? Unsure" };
const LIKELIEST = 3;

/** The text under a cell's picture, and the classes that style it. */
export function caption(cell) {
  const decision = decisionOf(cell);
  const waits = isPending(cell);
  if (!decision) return [`${cell.prediction ?? ""} ${score(cell.score)}${cell.doubt ? " ?" : ""}`, ""];
  if (!decision.label) return [ASIDE[decision.answer], waits ? "pending" : "aside"];
  const side = about.abnormal.includes(decision.label) ? "abnormal" : "";
  return waits ? [`… ${decision.label}`, "pending"] : [`✓ ${decision.label}`, `labelled ${side}`];
}

export function details(cell, blind) {
  const decision = decisionOf(cell);
  const author = decision?.who && h("span.quiet.cut", `${decision.who}, ${time(decision.when)}`);
  const facts = (pairs) => pairs.length > 0 && h("p.facts", pairs.map(([name, value]) => h("span", h("small", name), ` ${value}`)));
  const measurements = Object.entries(cell.measurements ?? {});
  return [
    h("div.line", h("h2", decision ? caption(cell)[0] : "Not decided"), author),
    !blind && h("p", modelsWord(cell)),
    facts(measurements),
    cell.cut_off && h("p.quiet", "Its outline is cut off, so the cell is larger than measured."),
  ];
}

function modelsWord(cell) {
  if (!cell.prediction) return "The model did not find this cell.";
  const likeliest = Object.entries(cell.shares).sort((a, b) => b[1] - a[1]).slice(0, LIKELIEST);
  if (!likeliest.length) return "The model does not grade cells.";
  const shares = likeliest.map(([name, share]) => `${name} ${score(share)}`).join(", ");
  return [
    "Model: ",
    h("strong", cell.prediction),
    cell.score !== null && `, abnormal ${score(cell.score)}`,
    h("span.quiet", ` (${shares}) `),
    cell.doubt && h("span.chip.review", `? In doubt: ${cell.doubt}`),
  ];
}
