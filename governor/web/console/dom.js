// Building elements. Data only ever becomes text nodes and attributes, never markup.
import { language, t } from "./i18n.js";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const h = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const formatted = (value, options) =>
  value == null ? "–" : value.toLocaleString(language, options);
export const count = (value) => formatted(value, { maximumFractionDigits: 0 });
export const amount = (value) =>
  formatted(
    value,
    Math.abs(value) < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 },
  );
export const compact = (value) =>
  formatted(value, { notation: "compact", maximumSignificantDigits: 3 });
export const percent = (value) => formatted(value, { style: "percent", maximumFractionDigits: 1 });
export const time = (ms) => formatted(new Date(ms), { dateStyle: "short", timeStyle: "medium" });

export const card = (title, ...children) =>
  h("section", { class: "card" }, title && h("h2", {}, title), children);
export const heading = (title, ...tools) =>
  h("div", { class: "row spread" }, h("h1", {}, title), h("div", { class: "row" }, tools));
export const button = (label, onclick, attributes) =>
  h("button", { type: "button", onclick, ...attributes }, label);
export const empty = (text) => h("p", { class: "empty" }, text);
export const badge = (text, tone = "faint") => h("span", { class: `badge ${tone}` }, text);
export const faint = (...children) => h("small", { class: "faint" }, children);
export const problem = (error) =>
  h("p", { role: "alert" }, error.code ? `${error.code}: ${error.message}` : error.message);

const TONES = { completed: "good", failed: "bad", indeterminate: "warn" };
export const stateBadge = (state) => badge(t(state), TONES[state]);

// Each column is [title, cell, isNumber].
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return empty(whenEmpty);
  const style = (column) => (column[2] ? "number" : null);
  const head = columns.map((column) => h("th", { scope: "col", class: style(column) }, column[0]));
  const line = (row) =>
    h(
      "tr",
      {},
      columns.map((column) => h("td", { class: style(column) }, column[1](row))),
    );
  return h(
    "div",
    { class: "scroll" },
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows.map(line))),
  );
}

// A table with Previous and Next. `load` takes a cursor.
export async function paged(load, columns, whenEmpty) {
  const box = h("div");
  async function show(cursors) {
    const page = await load(cursors.at(-1));
    const turn = (to) => () =>
      show(to).then(
        () => box.querySelector(".row button:last-child")?.focus(),
        (error) => box.append(problem(error)),
      );
    box.replaceChildren(
      table(
        columns,
        page.rows,
        page.cursor ? t("Nothing yet among the newest rows. Go on to the next page.") : whenEmpty,
      ),
      h(
        "div",
        { class: "row" },
        cursors.length > 1 && button(t("Previous"), turn(cursors.slice(0, -1))),
        page.cursor && button(t("Next"), turn([...cursors, page.cursor])),
      ),
    );
  }
  await show([null]);
  return box;
}
