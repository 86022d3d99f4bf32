// The teaching queue: a few cells at a time, chosen anew from the answers so far.

import { Bench } from "./bench.js";
import { button, counted, empty, fill, h, number, turns } from "./dom.js";
import { askCells, decisionOf } from "./session.js";

const SIDE = 170;
export const ENOUGH = 200;

export async function teachScreen(screen) {
  const { root, on, guarded, signal } = screen;
  const [tally, bar, turn] = [h("span.tally"), h("progress", { max: ENOUGH, value: 0 }), turns()];
  let others = 0; // The labels on cells that are not shown.
  const labelled = () => bench.cells.filter((cell) => decisionOf(cell)?.label).length;
  const bench = new Bench(screen, {
    blind: true,
    side: SIDE,
    onTurn: (by) => by > 0 && onward(),
    mark,
  });

  function mark(at) {
    const [cells, before] = [bench.cells, others];
    return () => signal.aborted || show(cells, at, before);
  }

  function show(cells, at, before) {
    turn();
    others = before;
    bench.show(cells, at, empty("No cell is left to ask about", "Every cell in the queue has an answer. Go on to Adapt."));
    bench.viewer.element.parentElement.style.visibility = cells.length ? "" : "hidden";
    draw();
  }

  const load = guarded(async () => {
    const isLatest = turn();
    bench.wait();
    fill(bench.gallery, empty("Choosing cells…"));
    const { cells, labels } = await askCells(`queue?count=${count}`);
    if (!isLatest() || signal.aborted) return;
    show(cells, 0, labels.total);
  });

  /** A cell that was passed over comes first, or the random ones would be no fair sample. */
  function onward() {
    if (bench.waiting) return;
    const open = bench.cells.findIndex((cell) => !decisionOf(cell));
    open < 0 ? load() : bench.go(open);
  }

  function draw() {
    bar.value = others + labelled();
    fill(tally, `${counted(others + labelled(), "label")}; about ${number(ENOUGH)} make a good round`);
  }

  const lead = h("span.quiet.cut.grow", "Give each cell its class. The model's answers are hidden, so that they cannot sway you.");
  fill(root, h("div.line.title", h("h1", "Teach"), lead, h("a", { href: "#/adapt" }, "Adapt the model ›")), bench.element);
  fill(bench.head, h("span.grow", tally, bar));
  fill(bench.foot, h("span.quiet.cut.grow", "The next cells come when these have answers."), button("Select all", "A", () => bench.selectAll()));
  draw();
  const count = bench.measure();
  on("decided", draw);
  on("changed", () => bench.refresh());
  await load();
}
