// A gallery beside the viewer, and the keys that decide its cells. Slides and the queue share it.

import { caption, details } from "./details.js";
import { button, counted, fill, h, pressed } from "./dom.js";
import * as session from "./session.js";
import { Viewer } from "./viewer.js";

const { about, decisionOf } = session;
const DIGITS = "1234567890";
const CAPTION = 20; // Pixels.
const DWELL = 60; // Milliseconds on a cell before the viewer follows, so that it keeps up with keys.
let outlined = true;

export const pictureOf = (cell) => `pictures/${cell.id}`;

export class Bench {
  /**
   * `blind` hides the model's answers. `side` is about how wide a cell's picture is. `onTurn` is
   * given 1 or −1 at a page's end, and `mark` gives a function that comes back to the present page.
   */
  constructor(screen, { blind = false, side, onTurn, onDone = onTurn, mark }) {
    Object.assign(this, { blind, side, onTurn, onDone, mark, cells: [], tiles: [], chosen: new Set(), at: 0, anchor: 0 });
    this.viewer = new Viewer({
      blind,
      onCell: (cell) => blind || this.pick(cell),
      onPlace: (place) => this.pick({ ...place, id: `${place.picture}/${place.x}/${place.y}`, adding: true }),
      onPicture: (picture) => this.name(picture),
    });
    this.build();
    screen.on("decided", () => this.paint());
    screen.on("key", (event) => this.onKey(event.detail) === false || event.preventDefault());
    screen.signal.onabort = () => {
      clearTimeout(this.following);
      this.viewer.close();
    };
  }

  build() {
    this.head = h("div.line.tools.tabs");
    this.foot = h("div.line.tools");
    this.gallery = h(about.whole ? "div.gallery.whole" : "div.gallery", { role: "listbox", ariaLabel: "Cells", ariaMultiSelectable: "true" });
    this.details = h("div.details");
    this.target = h("span.quiet");
    this.fields = h("select", { ariaLabel: "Image" });
    if (this.blind) this.fields.style.display = "none";
    this.fields.onchange = () => {
      this.look({ picture: this.fields.value });
      this.fields.blur();
    };
    this.outlineButton = button("Outlines", "O", () => this.setOutlines(!outlined));
    this.outlineButton.title = "Thick: abnormal. Thin: normal. Dashed: not yet decided.";
    this.canAdd = !this.blind && !about.whole && about.classes.length > 0;
    this.addButton = this.canAdd && button("Add a cell", "N", () => this.setAdding(!this.viewer.adding));
    const tools = h("div.line.tools", this.fields, button("Whole", "F", () => this.viewer.fit()), this.outlineButton, this.addButton);
    this.choices = this.makeChoices();
    const answers = this.choices.map((each) => button(each.words, each.key, () => this.decide(each), each.kind));
    this.element = h(
      "div.bench",
      h("section", this.head, this.gallery, this.foot),
      h("section", tools, this.viewer.element, about.classes.length > 0 && this.details),
      about.classes.length > 0 && h("div.line.answers", answers, h("span.grow"), this.target),
    );
    this.setOutlines(outlined);
  }

  makeChoices() {
    return [
      !this.blind && { key: "Enter", words: "Confirm", kind: "button.primary", sent: { answer: "confirmed" } },
      ...about.classes.map((label, index) => ({ key: DIGITS[index], words: label, sent: { answer: "labelled", label } })),
      { key: "X", words: "Not a cell", sent: { answer: "not a cell" } },
      { key: "U", words: "Unsure", sent: { answer: "unsure" } },
      { key: "Backspace", words: "Clear", sent: { answer: "cleared" } },
    ].filter(Boolean);
  }

  /** How many cells fit without scrolling, so that none is selected unseen. */
  measure() {
    const { clientWidth: width, clientHeight: height } = this.gallery;
    this.columns = Math.max(1, Math.round(width / this.side));
    const rows = Math.max(1, Math.round(height / (width / this.columns + CAPTION)));
    this.gallery.style.setProperty("--columns", this.columns);
    this.gallery.style.setProperty("--rows", rows);
    return this.columns * rows;
  }

  /** Keys do nothing until the next `show`, or they would decide a page that is on its way out. */
  wait() {
    this.waiting = true;
  }

  /** `otherwise` stands in for an empty page. */
  show(cells, at, otherwise) {
    Object.assign(this, { cells, waiting: false, other: null });
    this.tiles = cells.map((cell, index) => {
      const picture = h("img", { src: pictureOf(cell), alt: "No picture", draggable: false });
      return h("div.cell", { role: "option", onclick: (event) => this.onClick(index, event) }, picture, h("span.cut"));
    });
    fill(this.gallery, cells.length ? this.tiles : otherwise);
    this.go(Math.min(at, cells.length - 1));
  }

  /** The cell in the viewer, which need not be in the gallery. */
  get current() {
    return this.other ?? this.cells[this.at];
  }

  go(index, extend = false, move = true) {
    this.other = null;
    this.at = index;
    if (!extend) this.anchor = index;
    const [first, last] = [this.anchor, index].sort((a, b) => a - b);
    this.chosen = new Set(this.cells.slice(first, last + 1));
    this.setAdding(false);
    this.follow(move);
  }

  follow(move) {
    clearTimeout(this.following);
    const cell = this.current;
    if (cell) this.following = setTimeout(() => this.viewer.show(cell, move), DWELL);
    this.paint();
  }

  /** A place in the viewer, with no cell for the keys to decide. */
  look(place) {
    clearTimeout(this.following);
    Object.assign(this, { other: null, at: -1, anchor: 0, chosen: new Set() });
    this.viewer.show(place);
    this.paint();
  }

  pick(cell) {
    const index = this.cells.findIndex((each) => each.id === cell.id);
    if (index >= 0) return this.go(index, false, false);
    this.other = cell;
    this.chosen = new Set([cell]);
    this.viewer.hint(cell.adding && "Now give it a class. Esc cancels.");
    this.follow(false);
  }

  onClick(index, event) {
    if (!(event.ctrlKey || event.metaKey) || this.other) return this.go(index, event.shiftKey);
    if (!this.chosen.delete(this.cells[index])) this.chosen.add(this.cells[index]);
    this.at = this.anchor = index;
    this.follow(true);
  }

  selectAll() {
    this.go(Math.max(this.at, 0));
    this.chosen = new Set(this.cells);
    this.paint();
  }

  paint() {
    this.cells.forEach((cell, index) => {
      const [[words, kind], tile] = [caption(cell), this.tiles[index]];
      tile.className = `cell ${kind}`;
      tile.ariaSelected = String(this.chosen.has(cell));
      tile.lastChild.textContent = words;
    });
    fill(this.details, this.current ? details(this.current, this.blind) : h("p.quiet", "No cell is selected."));
    fill(this.target, this.chosen.size > 1 && h("strong", `${counted(this.chosen.size, "cell")} selected`));
    this.viewer.restyle();
  }

  /** The cells that a choice would change. Confirming never overrules a person. */
  affected({ answer }) {
    const cells = [...this.chosen];
    if (answer === "cleared") return cells.filter(decisionOf);
    if (answer !== "confirmed") return cells.filter((cell) => answer === "labelled" || !cell.adding);
    const isOpen = (cell) => (cells.length > 1 ? !decisionOf(cell) : !decisionOf(cell)?.label);
    return cells.filter((cell) => cell.prediction && isOpen(cell));
  }

  decide({ words, sent }) {
    if (this.waiting || !this.chosen.size) return;
    const places = this.cells.flatMap((cell, index) => (this.chosen.has(cell) ? [index] : []));
    if (places.length > 1 && places.some((index) => !this.tiles[index].firstChild.naturalWidth)) {
      return session.announce("Wait until all their pictures show.");
    }
    const [cells, other, back] = [this.affected(sent), this.other, this.mark(places[0] ?? Math.max(this.at, 0))];
    const what = { confirmed: "confirmed", cleared: "cleared" }[sent.answer] ?? `as ${sent.label ?? words.toLowerCase()}`;
    const said = `${counted(cells.length, "cell")} ${other?.adding ? "added " : ""}${what}`;
    if (cells.length && !session.decide(cells, { ...sent, adding: Boolean(other?.adding) }, said, back)) return;
    if (other?.adding && cells.length) {
      other.adding = false;
      this.setAdding(false);
      this.viewer.loadOutlines();
    }
    if (other || sent.answer === "cleared") return;
    const next = places.at(-1) + 1;
    this.go(Math.min(next, this.cells.length - 1));
    if (next === this.cells.length) this.onDone(1);
  }

  /** Returns false for a key that is not its own. */
  onKey({ key, shift, repeat }) {
    const choice = about.classes.length && this.choices.find((each) => each.key?.toLowerCase() === key.toLowerCase());
    if (choice) return repeat || this.decide(choice); // A key that sticks must not decide cells unseen.
    const step = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: this.columns, ArrowUp: -this.columns }[key];
    if (step) return this.move(step, shift);
    const act = {
      a: () => this.selectAll(),
      o: () => this.setOutlines(!outlined),
      n: () => this.canAdd && this.setAdding(!this.viewer.adding),
      f: () => this.viewer.fit(),
      "+": () => this.viewer.zoom(1),
      "=": () => this.viewer.zoom(1),
      "-": () => this.viewer.zoom(-1),
      PageDown: () => this.onTurn(1),
      PageUp: () => this.onTurn(-1),
      Escape: () => this.go(this.at, false, !this.other?.adding),
    }[key];
    act?.();
    return Boolean(act);
  }

  move(step, extend) {
    const index = this.at < 0 ? 0 : this.at + step;
    if (this.cells[index]) this.go(index, extend);
    else if (!extend && Math.abs(step) === 1) this.onTurn(step, true);
  }

  setOutlines(shown) {
    outlined = shown;
    pressed(this.outlineButton, shown);
    this.viewer.showOutlines(shown);
  }

  setAdding(adding) {
    if (!this.canAdd) return;
    this.viewer.setAdding(adding);
    this.viewer.hint(adding && "Click the nucleus of the missed cell.");
    pressed(this.addButton, adding);
    if (!adding) return;
    // Until the click, a class must not go to the cell that was selected before.
    this.chosen = new Set();
    this.paint();
  }

  /** `pictures` pair the id and the name of each image that can be looked at. */
  offer(pictures) {
    fill(this.fields, pictures.map(([value, name]) => h("option", { value }, name)));
  }

  name({ id, name }) {
    if (this.blind) return; // A file's name may tell the diagnosis.
    if (![...this.fields.options].some((each) => each.value === id)) this.fields.append(h("option", { value: id }, name));
    this.fields.value = id;
    this.fields.disabled = this.fields.length < 2;
  }

  /** After a change from elsewhere. */
  async refresh() {
    await session.refresh([...this.cells, this.other].filter(Boolean));
    this.viewer.loadOutlines();
  }
}
