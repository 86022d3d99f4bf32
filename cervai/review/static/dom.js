// Building elements. Strings only ever become text, so no name can be taken for markup.

/** `h("p.quiet", {title: "…", onclick}, "text", child)`. Empty children are passed over. */
export function h(kind, ...content) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (content[0]?.constructor === Object) Object.assign(element, content.shift());
  return fill(element, ...content);
}

export function fill(element, ...content) {
  element.replaceChildren(...content.flat(Infinity).filter(Boolean));
  return element;
}

/** After a click it gives up the focus, or Enter would press it again. */
export function button(label, key, act, kind = "button") {
  const onclick = (event) => {
    if (event.detail) event.currentTarget.blur();
    act();
  };
  return h(kind, { onclick }, label, key && [" ", h("kbd", key)]);
}

export function pressed(element, is) {
  element.ariaPressed = String(is);
  return element;
}

export const empty = (title, ...text) => h("div.empty", h("h2", title), text.map((each) => h("p", each)));
export const number = (value) => value?.toLocaleString("en-US") ?? "";
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1)}.`;
export const time = (iso) => iso.slice(0, 16).replace("T", " ");
export const score = (value) => value?.toFixed(2) ?? "";

export function table(kind, headers, rows) {
  return h(kind, h("thead", h("tr", headers.map((each) => h("th", each)))), h("tbody", rows));
}

/** "1–20 of 300" between two buttons. `turn` is given −1 or 1. */
export function pager(offset, shown, total, turn) {
  const step = (label, by, disabled) => Object.assign(button(label, "", () => turn(by)), { disabled });
  return [
    step("‹ Previous", -1, !offset),
    h("span.range", `${number(offset + 1)}–${number(offset + shown)} of ${number(total)}`),
    step("Next ›", 1, offset + shown >= total),
  ];
}

/** Gives a test of whether its latest call is still the latest, for answers that come late. */
export function turns() {
  let latest = 0;
  return () => {
    const own = ++latest;
    return () => own === latest;
  };
}
