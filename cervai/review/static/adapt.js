// Adapting the model to the labels, and what came of it.

import { button, counted, fill, h, number, table, time } from "./dom.js";
import { about, ask, settled } from "./session.js";
import { ENOUGH } from "./teach.js";

const ASK_EVERY = 500;
const SCORES = {
  sensitivity: "Abnormal cells found",
  specificity: "Normal cells passed",
  balanced_accuracy: "Balanced accuracy",
  auroc: "AUROC",
  accuracy: "Exact class",
};

function estimate(found, signed = false) {
  if (found?.value == null) return h("td.quiet", "unknown");
  const text = (value) => (value < 0 ? "−" : signed ? "+" : "") + Math.abs(value).toFixed(2);
  return h("td", text(found.value), found.low != null && h("small", ` (${text(found.low)} to ${text(found.high)})`));
}

function resultCard({ verdict, before, after, difference, notes = [], run, when }) {
  const rows = Object.entries(SCORES).filter(([key]) => after?.[key]).map(([key, name]) =>
    h("tr", h("td", name), estimate(before[key]), estimate(after[key]), estimate(difference[key], true)));
  return h(
    "div.card.result",
    h("h2", `Result of ${time(when)}`),
    h("p.verdict", verdict),
    rows.length > 0 && [
      table("table", ["", "Before", "After", "Change"], rows),
      h("p.quiet", "On cells that the model did not learn from, with 95% intervals."),
    ],
    notes.map((text) => h("p.quiet", text)),
    h("p", "The adapted model is in ", h("code", run), ". This worklist still shows the original's results."),
  );
}

function labelsCard(state, start) {
  const { total, classes, apart, slides } = state.labels;
  const given = about.classes.filter((name) => classes[name]).map((name) => `${number(classes[name])} ${name}`);
  const teach = h("a", { href: "#/teach" }, "Teach");
  const go = Object.assign(button("Adapt the model", "", start, "button.primary"), { disabled: !total });
  return h(
    "div.card",
    h("h2", total ? `${counted(total, "label")} from ${counted(slides, about.whole ? "source" : "slide")}` : "No cell has a label yet"),
    total > 0 && h("p", `${given.join(", ")}. Of these, ${number(apart)} were drawn at random, to measure the gain. The model learns from none of the labels on slides that measure it.`),
    total < ENOUGH && h("p.quiet", `About ${ENOUGH} make a good round. `, teach, " offers the cells that help most."),
    state.running ? [h("p.step", `${state.step}…`), h("progress", state.share ? { value: state.share } : {})] : h("p", go),
    !state.running && state.error && h("p.note", h("strong", "The model was not adapted. "), state.error),
  );
}

export async function adaptScreen({ root, on, guarded, signal }) {
  let timer;
  const update = guarded(async (body) => {
    await settled();
    const refused = async (error) => ({ ...(await ask("adapt")), error: error.message });
    const state = await ask("adapt", body).catch(refused);
    const lead = "The model learns your laboratory's stain and your judgement from your labels. The original stays as it is.";
    fill(root, h("div", h("div.sheet.narrow", h("h1", "Adapt"), h("p.quiet", lead), labelsCard(state, () => update({})), state.result && resultCard(state.result))));
    clearTimeout(timer);
    if (state.running && !signal.aborted) timer = setTimeout(update, ASK_EVERY);
  });
  on("changed", () => update());
  await update();
}
