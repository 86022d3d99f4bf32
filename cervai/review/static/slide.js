// One slide: its cells by class, from the most suspicious down.

import { Bench, pictureOf } from "./bench.js";
import { button, counted, empty, fill, h, number, pager, pressed, score, sentence, turns } from "./dom.js";
import { about, announce, ask, askCells, settled } from "./session.js";
import { signDialog } from "./sign.js";
import { adequacy, signOff, statusChip } from "./worklist.js";

const SIDE = 135;
const QUIET = 400; // Milliseconds without a decision, after which the counts are fetched.

/** Each tab's name for the server, its label and its count. */
function tabsOf(slide) {
  const classes = [...about.classes].reverse().map((name) => [`class:${name}`, name, slide.tabs[`class:${name}`]]);
  return [["", "All", slide.tabs[""]], ...classes.filter((tab) => tab[2]), ["decided", "Decided", slide.decided]];
}

function remarks(slide) {
  const outdated = slide.outdated > 0 && `${counted(slide.outdated, "decision")} on an earlier scan no longer count.`;
  const texts = [sentence(slide.reason), sentence(slide.notes), outdated, ...about.warnings].filter(Boolean);
  return texts.length > 0 && h("p.note", texts.join(" "));
}

function summary(slide) {
  const grade = slide.status && slide.status !== "not graded" && `Model: ${slide.prediction || "no grade"} ${score(slide.p_abnormal)}`;
  return [grade, adequacy(slide)].filter(Boolean).join(" · ");
}

export async function slideScreen(screen, id) {
  const { root, on, guarded, signal } = screen;
  let slide = await ask(`slides/${encodeURIComponent(id)}`);
  let page = { tab: "", offset: 0, total: 0 };
  let recounting;
  if (signal.aborted) return;
  const [title, notes, turn] = [h("div.line.title"), h("div.notes"), turns()];
  const path = (tab, offset) => `slides/${id}/cells?${new URLSearchParams({ tab, offset, count })}`;
  const bench = new Bench(screen, {
    side: SIDE,
    onTurn: turnPage,
    onDone: () => turnPage(1) || announce("That was the last cell here."),
    mark,
  });

  const open = guarded(async (tab, offset, at = 0) => {
    const isLatest = turn();
    bench.wait();
    const { cells, total } = await askCells(path(tab, offset));
    if (!isLatest() || signal.aborted) return;
    if (offset && !cells.length) return open(tab, 0);
    page = { tab, offset, total };
    bench.show(cells, at, nothing());
    if (!cells.length && !bench.viewer.picture) bench.look({ picture: slide.pictures[0][0] });
    draw();
    await Promise.allSettled(bench.tiles.map((tile) => tile.firstChild.decode()));
    if (offset + count < total) await prepare(path(tab, offset + count), isLatest);
  });

  /** Has the server draw the next page's pictures, one at a time, while this one is looked at. */
  async function prepare(next, isLatest) {
    for (const cell of (await ask(next).catch(() => ({ cells: [] }))).cells) {
      if (isLatest() && !signal.aborted) await fetch(pictureOf(cell)).then((each) => each.blob()).catch(() => {});
    }
  }

  function mark(at) {
    const was = page;
    return () => signal.aborted || (page === was && !bench.waiting ? bench.go(at) : open(was.tab, was.offset, at));
  }

  function turnPage(by, stepping = false) {
    const offset = page.offset + by * count;
    if (bench.waiting || offset < 0 || offset >= page.total) return false;
    open(page.tab, offset, stepping && by < 0 ? count : 0);
    return true;
  }

  function nothing() {
    if (page.tab === "decided") return empty("Nothing is decided yet", "Cells that you confirm, correct or add are listed here.");
    if (about.classes.length) return empty("The model found no cell", "That is no negative. Look through the image, and add what it missed.");
    const places = slide.evidence.map((place, index) => [button(`Place ${index + 1}`, "", () => bench.look(place)), " "]);
    return empty("This model grades slides, not cells", "These places weigh most towards abnormal.", places);
  }

  function draw() {
    const next = slide.next && h("a", { href: `#/slide/${slide.next}` }, "Next slide ›");
    const sign = button(slide.signed?.holds ? "Change sign-off" : "Sign off", "S", signing, "button.primary");
    const name = h("h1.cut", { title: slide.name }, slide.name);
    fill(title, name, statusChip(slide), h("span.quiet.grow", summary(slide)), signOff(slide), sign, next);
    fill(notes, remarks(slide));
    fill(bench.head, about.classes.length > 0 && tabsOf(slide).map(([tab, label, total]) =>
      pressed(button([label, " ", h("small", number(total))], "", () => open(tab, 0)), tab === page.tab)));
    const left = about.abnormal.length > 0 && `${number(slide.unchecked)} called abnormal and still open`;
    const all = button("Select all", "A", () => bench.selectAll());
    fill(bench.foot, pager(page.offset, bench.cells.length, page.total, turnPage), h("span.quiet.cut.grow", left), all);
    bench.foot.style.visibility = page.total ? "" : "hidden";
  }

  async function recount() {
    await settled();
    const fresh = await ask(`slides/${id}`);
    if (JSON.stringify([fresh.version, fresh.pictures]) !== JSON.stringify([slide.version, slide.pictures])) {
      throw new Error("This slide has been screened again. Open it anew from the worklist.");
    }
    slide = fresh;
    draw();
    return slide;
  }

  const signing = guarded(async () => {
    if (await signDialog(slide, guarded(recount)())) await recount();
  });

  fill(root, title, notes, bench.element);
  bench.offer(slide.pictures);
  draw();
  const count = bench.measure();
  on("saved", () => {
    clearTimeout(recounting);
    recounting = setTimeout(guarded(recount), QUIET);
  });
  on("changed", () => Promise.all([recount(), bench.refresh()]));
  on("key", (event) => {
    const { key, shift, repeat } = event.detail;
    if (repeat || (key !== "s" && key !== "c")) return;
    event.preventDefault();
    if (key === "s") return signing();
    const tabs = tabsOf(slide).map(([tab]) => tab);
    open(tabs.at((tabs.indexOf(page.tab) + (shift ? -1 : 1)) % tabs.length), 0);
  });
  await open("", 0);
}
