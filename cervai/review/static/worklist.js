// The slides, from the most urgent down.

import { button, counted, empty, fill, h, number, pager, pressed, score, sentence, table, turns } from "./dom.js";
import { about, ask, settled } from "./session.js";

const query = { show: "open", search: "", offset: 0 }; // It outlasts a visit to a slide.

export function statusChip(slide) {
  if (slide.status === "review") return h("span.chip.review", "needs review");
  if (slide.status) return h(`span.chip.${slide.status.split(" ")[0]}`, slide.status);
  return slide.abnormal > 0 && h("span.chip.abnormal", `${number(slide.abnormal)} called abnormal`);
}

export const adequacy = (slide) => slide.adequacy?.replace("not assessed", "adequacy not assessed");

export function signOff({ signed, lapsed }) {
  if (lapsed) return h("span.sick", sentence(lapsed));
  if (!signed) return null;
  return h("span.signed", { title: signed.note }, `✓ ${signed.grade}, by ${signed.who}`);
}

/** Such as "2 HSIL, 1 LSIL", of the abnormal classes that a person gave. */
export function abnormalLabels(slide) {
  const given = about.abnormal.filter((name) => slide.labels[name]).reverse();
  return given.map((name) => `${number(slide.labels[name])} ${name}`).join(", ");
}

function row(slide) {
  const href = `#/slide/${slide.id}`;
  const remarks = [slide.reason, slide.notes].map((text) => text && h("small", sentence(text)));
  const found = abnormalLabels(slide);
  const graded = about.command === "screen";
  return h(
    "tr",
    { onclick: () => (location.hash = href) },
    h("td", h("a", { href }, slide.name), remarks),
    h("td", statusChip(slide), slide.adequacy && h("small", adequacy(slide))),
    h("td", graded && `${slide.prediction || "no grade"} `, h("span.quiet", score(slide.p_abnormal))),
    h("td", number(slide.cells), slide.fields > 1 && !about.whole && h("small", counted(slide.fields, "field"))),
    h("td", slide.decided > 0 && number(slide.decided), found && h("small.sick", found)),
    h("td", signOff(slide)),
    h("td.strip", slide.strip.map((src) => h("img", { src, alt: "" }))),
  );
}

function nothing(list) {
  if (!list.open && !list.signed) return empty("No slide has a result yet", "Slides appear here as they are screened.");
  if (query.search) return empty("No slide has that name", "Check the spelling, or look under All.");
  if (query.show === "signed") return empty("No slide is signed off yet", "Open a slide, and press S when you are done.");
  return empty("Every slide is signed off", "New slides appear here as they are screened.");
}

function problems({ failures, errors, waiting }) {
  const lines = (texts) => h("ul", texts.map((text) => h("li", text)));
  const more = failures > errors.length && h("p", "The rest are in errors.csv.");
  return [
    failures > 0 && h("details.note", h("summary", `${counted(failures, "file")} without a result`), lines(errors.map((each) => each.join(": "))), more),
    waiting.length > 0 && h("details.note", h("summary", "Some slides are still to come"), lines(waiting)),
  ];
}

export async function worklistScreen({ root, on, guarded }) {
  const [filters, notes, body, turn] = [h("span.line"), h("div"), h("div.card"), turns()];
  const change = guarded(async (values) => {
    Object.assign(query, { offset: 0 }, values);
    await draw();
  });
  const oninput = (event) => change({ search: event.target.value });
  const search = h("input", { type: "search", placeholder: "Find a slide", ariaLabel: "Find a slide", value: query.search, oninput });

  async function draw() {
    const isLatest = turn();
    await settled();
    const list = await ask(`worklist?${new URLSearchParams(query)}`);
    if (!isLatest()) return;
    if (query.offset && !list.slides.length) return change({});
    const kinds = { open: ["To do", list.open], signed: ["Signed off", list.signed], all: ["All", list.open + list.signed] };
    fill(filters, Object.entries(kinds).map(([show, [label, count]]) =>
      pressed(button(`${label} ${number(count)}`, "", () => change({ show })), show === query.show)));
    fill(notes, about.warnings.map((text) => h("p.note", text)), problems(list));
    const names = about.command === "screen" ? ["Slide", "Status", "Model"] : ["Slide or folder", "Model", "Highest score"];
    const turnPage = (by) => change({ offset: query.offset + by * list.step });
    fill(
      body,
      list.total ? table("table.worklist", [...names, "Cells", "Decided", "Signed off", ""], list.slides.map(row)) : nothing(list),
      list.total > list.step && h("p.line", pager(query.offset, list.slides.length, list.total, turnPage)),
    );
  }

  await draw();
  const title = h("div.line", h("h1", "Worklist"), h("span.quiet.cut.grow", about.folder), filters, search);
  const small = `Model ${about.model}. cervai is a research tool, not a medical device.`;
  fill(root, h("div", h("div.sheet", title, notes, body, h("small", small))));
  on("changed", draw);
  on("key", (event) => {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.detail.key];
    if (!by) return;
    event.preventDefault();
    const links = [...body.querySelectorAll("td a")];
    links[Math.max(links.indexOf(document.activeElement) + by, 0)]?.focus();
  });
}
