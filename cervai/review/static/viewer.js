// A field or a slide in Leaflet, with its cells' outlines and a scale bar. Places are the image's pixels.

import { empty, fill, h, number, turns } from "./dom.js";
import { about, ask, askCells, decisionOf } from "./session.js";

const PIXELS = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });
const COLOURS = { normal: "#0068a3", abnormal: "#d55e00", aside: "#4b5565" };
const MOST_ZOOM = 4;
const AROUND = 2; // A cell opens in so many times the width of its picture.
const LONGEST_BAR = 120;
const spot = ([x, y]) => L.latLng(y, x);

export class Viewer {
  /** `onCell` is given a cell that was clicked, and `onPlace` any click while `adding`. */
  constructor({ blind, onCell, onPlace, onPicture }) {
    Object.assign(this, { blind, onCell, onPicture, turn: turns(), outlineTurn: turns(), drawn: [] });
    this.parts = { map: h("div.map"), hint: h("div.hint"), scale: h("div.scale"), fault: h("div.fault") };
    for (const name of ["hint", "scale", "fault"]) this.parts[name].hidden = true;
    this.element = h("div.stage", Object.values(this.parts));
    this.map = L.map(this.parts.map, {
      crs: PIXELS, maxZoom: MOST_ZOOM, minZoom: -20, zoomSnap: 0, zoomDelta: 0.5, wheelPxPerZoomLevel: 80,
      keyboard: false, attributionControl: false, preferCanvas: true, fadeAnimation: false, trackResize: false,
    });
    this.outlines = L.layerGroup().addTo(this.map);
    this.ring = L.layerGroup().addTo(this.map);
    this.map.on("moveend", () => this.loadOutlines());
    this.map.on("zoom viewreset", () => this.drawScale());
    this.map.on("click", ({ latlng }) => {
      const [x, y] = [latlng.lng, latlng.lat].map(Math.floor);
      const inside = this.picture && x >= 0 && y >= 0 && x < this.picture.size[0] && y < this.picture.size[1];
      if (this.adding && inside) onPlace({ picture: this.picture.id, image: this.picture.name, x, y });
    });
    this.sizes = new ResizeObserver(() => this.map.invalidateSize());
    this.sizes.observe(this.element);
  }

  close() {
    this.turn();
    this.outlineTurn();
    this.sizes.disconnect();
    this.map.off("moveend").stop();
    setTimeout(() => this.map.remove(), 500); // Once a zoom under way has ended.
  }

  /** Centres a `place`, at the magnification that the person last chose. Without x, the whole image. */
  async show(place, move = true) {
    const isLatest = this.turn();
    const same = this.picture?.id === place.picture;
    const width = this.picture && !this.fitted && this.picture.side * 2 ** this.map.getZoom();
    try {
      const picture = same ? this.picture : { id: place.picture, ...(await ask(`pictures/${place.picture}`)) };
      if (!isLatest()) return;
      if (!same) this.clear();
      this.picture = picture;
    } catch (error) {
      return isLatest() && this.fail(error.message);
    }
    this.map.invalidateSize();
    if (about.whole || place.x === undefined) this.fit(same);
    else if (move) {
      const zoom = Math.log2((width || this.shortSide() / AROUND) / this.picture.side);
      this.fitted = false;
      const near = same && Math.abs(zoom - this.map.getZoom()) < 0.01;
      if (near) this.map.panTo(spot([place.x, place.y]), { duration: 0.15 });
      else this.map.setView(spot([place.x, place.y]), zoom, { animate: false });
    }
    if (!same) this.addTiles();
    this.mark(place);
  }

  shortSide() {
    return Math.min(this.map.getSize().x, this.map.getSize().y);
  }

  clear() {
    this.tiles?.remove();
    this.outlines.clearLayers();
    this.ring.clearLayers();
    this.map.stop().options.minZoom = -20;
    this.parts.fault.hidden = true;
    this.drawn = [];
  }

  fail(message) {
    this.clear();
    this.picture = null;
    fill(this.parts.fault, empty("The image cannot be shown", message)).hidden = false;
  }

  addTiles() {
    const { id, tile, least_zoom: least, size } = this.picture;
    this.map.options.minZoom = Math.min(least - 1, this.map.getZoom());
    this.tiles = L.tileLayer(`pictures/${id}/tile/{z}/{x}/{y}`, {
      tileSize: tile, bounds: L.latLngBounds([0, 0], spot(size)), noWrap: true,
      minZoom: -20, maxZoom: MOST_ZOOM, minNativeZoom: least, maxNativeZoom: 0,
    });
    // A hole in the picture must not pass for empty glass.
    this.tiles.on("tileerror", async (event) => {
      const answer = await fetch(event.tile.src).catch(() => null);
      const message = answer ? !answer.ok && (await answer.text()) : "cervai review does not answer.";
      if (message && this.picture?.id === id) this.fail(message);
    });
    this.tiles.addTo(this.map);
    this.drawScale();
    this.onPicture(this.picture);
  }

  fit(animate = true) {
    if (!this.picture) return;
    this.fitted = true;
    this.map.fitBounds(L.latLngBounds([0, 0], spot(this.picture.size)), { animate, padding: [8, 8] });
  }

  zoom(by) {
    if (this.picture) this.map.setZoom(this.map.getZoom() + by);
  }

  /** Four corners around the cell that the keys will decide, which cover none of it. */
  mark({ x, y }) {
    this.ring.clearLayers();
    if (about.whole || x === undefined) return;
    const [far, near] = [this.picture.side / 3.5, this.picture.side / 4.6];
    const corners = [[1, 1], [1, -1], [-1, 1], [-1, -1]].map(([u, v]) =>
      [[x + u * near, y + v * far], [x + u * far, y + v * far], [x + u * far, y + v * near]].map(spot));
    for (const [color, weight] of [["#fff", 5], ["#000", 2]]) {
      L.polyline(corners, { color, weight, interactive: false }).addTo(this.ring);
    }
  }

  async loadOutlines() {
    const [isLatest, picture, bounds] = [this.outlineTurn(), this.picture, this.map.getBounds().pad(0.2)];
    if (!picture) return;
    const box = { left: bounds.getWest(), top: bounds.getSouth(), right: bounds.getEast(), bottom: bounds.getNorth() };
    const query = new URLSearchParams(Object.entries(box).map(([side, value]) => [side, Math.round(value)]));
    const answer = await askCells(`pictures/${picture.id}/cells?${query}`).catch(() => null);
    if (!isLatest() || picture !== this.picture) return;
    if (!answer) return this.hint("The outlines cannot be shown.");
    this.outlines.clearLayers();
    this.drawn = answer.cells.reverse().map((cell) => [cell, this.shapeOf(cell).addTo(this.outlines)]);
    this.some = answer.total > answer.cells.length && `Outlined: the top ${number(answer.cells.length)} of ${number(answer.total)} cells`;
    this.hint(this.asked);
    this.restyle();
  }

  shapeOf(cell) {
    const least = 3 / 2 ** this.map.getZoom(); // So that it shows on a whole slide.
    const tiny = this.picture.side / 12 < least;
    const circle = () => L.circle(spot([cell.x, cell.y]), { radius: Math.max(this.picture.side / 5, least) });
    const shapes = cell.shapes.length && !tiny ? cell.shapes.map((corners) => L.polygon(corners.map(spot))) : about.whole ? [] : [circle()];
    return L.featureGroup(shapes).on("click", () => this.adding || this.onCell(cell));
  }

  /** Abnormal is thick and vermilion, and normal thin and blue. The model's word alone is dashed. */
  restyle() {
    for (const [cell, shape] of this.drawn) {
      const decision = decisionOf(cell);
      const name = decision ? decision.label : !this.blind && cell.prediction;
      const kind = !name ? "aside" : about.abnormal.includes(name) ? "abnormal" : "normal";
      const look = `${kind} ${Boolean(decision)}`;
      if (shape.look === look) continue; // Each change draws its part of the canvas again.
      shape.look = look;
      shape.setStyle({
        stroke: Boolean(decision || cell.prediction), color: COLOURS[kind], fillOpacity: 0,
        weight: kind === "abnormal" ? 3 : 1.5, dashArray: decision ? null : "5 6",
      });
    }
  }

  showOutlines(shown) {
    shown ? this.outlines.addTo(this.map) : this.outlines.remove();
    this.hint(this.asked);
  }

  setAdding(adding) {
    this.adding = adding;
    this.element.classList.toggle("adding", adding);
  }

  hint(text) {
    this.asked = text;
    const shown = text || (this.map.hasLayer(this.outlines) && this.some);
    fill(this.parts.hint, shown).hidden = !shown;
  }

  drawScale() {
    if (!this.picture) return;
    const { microns } = this.picture;
    const perPixel = (microns ?? 1) / 2 ** this.map.getZoom();
    const power = 10 ** Math.floor(Math.log10(LONGEST_BAR * perPixel));
    const length = power * [5, 2, 1].find((step) => step * power <= LONGEST_BAR * perPixel);
    const words = !microns ? `${number(length)} px` : length < 1000 ? `${number(length)} µm` : `${length / 1000} mm`;
    const bar = h("div", words);
    bar.style.width = `${length / perPixel}px`;
    fill(this.parts.scale, bar).hidden = false;
  }
}
