// Signing a slide off. No grade is chosen beforehand, so Enter alone never signs.

import { button, counted, fill, h, pressed } from "./dom.js";
import { about, sign } from "./session.js";
import { abnormalLabels } from "./worklist.js";

/** What speaks against a grade that is not abnormal. */
function cautions(slide, grade) {
  if (!grade || grade === "abnormal" || about.abnormal_grades.includes(grade)) return [];
  const found = abnormalLabels(slide);
  return [
    found && `Cells were decided as abnormal: ${found}.`,
    slide.unchecked > 0 && `Called abnormal by the model, and undecided or unsure: ${counted(slide.unchecked, "cell")}.`,
    slide.adequacy === "inadequate" && grade !== "inadequate" && "The slide was found inadequate.",
  ].filter(Boolean);
}

/**
 * Resolves to whether anything was saved. It opens at once, or a grade's key would go to a cell,
 * but cannot sign until the slide's `fresh` counts have come.
 */
export function signDialog(slide, fresh) {
  if (document.querySelector("dialog[open]")) return false;
  let grade = "";
  let counts = null;
  const reviewer = document.getElementById("who");
  const [tally, grades, warnings] = [h("p.quiet"), h("div.grades"), h("div")];
  const name = h("input", { value: reviewer.value, maxLength: 100, oninput: draw });
  const note = h("textarea", { rows: 2, maxLength: 2000, value: slide.signed?.note ?? "" });
  const submit = button("Sign off", "Enter", () => dialog.close("sign"), "button.primary");
  const withdraw = slide.signed && button("Withdraw", "", () => dialog.close("withdraw"));
  const dialog = h(
    "dialog",
    { tabIndex: -1, onkeydown },
    h("h2", `Sign off ${slide.name}`),
    tally,
    grades,
    warnings,
    h("label", "Note", note),
    h("label", "Signed by", name),
    h("p.buttons", withdraw, h("span.grow"), button("Cancel", "Esc", () => dialog.close()), submit),
  );

  function choose(chosen) {
    grade = chosen;
    draw();
    dialog.focus();
  }

  function draw() {
    fill(grades, about.grades.map((each, index) =>
      pressed(button(each, index < 9 && String(index + 1), () => choose(each)), each === grade)));
    fill(tally, `${counted((counts ?? slide).decided, "cell")} decided. Signing off labels no others.`);
    fill(warnings, cautions(counts ?? slide, grade).map((text) => h("p.note", text)));
    submit.disabled = !counts || !grade || !name.value.trim();
  }

  function onkeydown(event) {
    event.stopPropagation(); // The Enter that signs must not go on to confirm a cell.
    const chosen = about.grades[/^(?:Digit|Numpad)(\d)$/.exec(event.code)?.[1] - 1];
    if (chosen && !event.target.matches("input, textarea")) choose(chosen);
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.target.matches("button")) return;
    event.preventDefault(); // In the note, it is Shift+Enter that adds a line.
    submit.click();
  }

  draw();
  fresh.then((latest) => {
    counts = latest;
    latest ? draw() : dialog.close();
  });
  document.body.append(dialog);
  dialog.showModal();
  dialog.focus();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      if (!dialog.returnValue) return resolve(false);
      reviewer.value = sessionStorage.who = name.value;
      resolve(sign(slide, dialog.returnValue === "sign" ? grade : "", note.value));
    };
  });
}
