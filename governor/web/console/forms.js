// Editing policy. A field is [path, label, kind], and its kind is "number", "numbers", "text", "list" or choices.
import { call } from "./api.js";
import { button, h, problem } from "./dom.js";
import { t } from "./i18n.js";

export const labelled = (label, control) => h("label", {}, h("span", {}, label), control);

export function choices(name, options, value) {
  const option = ([each, label]) => h("option", { value: each, selected: each === value }, label);
  return h("select", { name }, options.map(option));
}

function control([path, label, kind], values) {
  const value = path.split(".").reduce((within, key) => within?.[key], values);
  const text = Array.isArray(value) ? value.join(", ") : String(value ?? "");
  const input = Array.isArray(kind)
    ? choices(
        path,
        kind.map((each) => [String(each), t(each === "" ? "default" : String(each))]),
        text,
      )
    : h("input", {
        name: path,
        value: text,
        inputmode: kind === "number" && "decimal",
        autocomplete: "off",
      });
  Object.assign(input.dataset, { was: text, kind: Array.isArray(kind) ? "choice" : kind });
  return labelled(t(label), input);
}

export const fieldset = (title, fields, values, ...more) =>
  h(
    "fieldset",
    {},
    h("legend", {}, t(title)),
    h(
      "div",
      { class: "fields" },
      fields.map((f) => control(f, values)),
    ),
    more,
  );

function enteredValue(input) {
  const text = input.value.trim();
  if (text === "") return null;
  if (input.dataset.kind === "numbers") return text.split(/[,，]/).map(Number);
  if (input.dataset.kind === "list")
    return text
      .split(/[,，]/)
      .map((item) => item.trim())
      .filter(Boolean);
  // What is no plain number stays text, so that the server names the problem.
  if (input.dataset.kind === "number")
    return /^-?[\d.]+$/.test(text) && !Number.isNaN(Number(text)) ? Number(text) : text;
  return input.dataset.kind === "choice" ? ({ true: true, false: false }[text] ?? text) : text;
}

// Only what was changed, so that saving never undoes someone else's change to another key.
export function patchOf(form) {
  const patch = {};
  for (const input of form.querySelectorAll("[data-kind]")) {
    if (input.value === input.dataset.was) continue;
    const keys = input.name.split(".");
    const last = keys.pop();
    keys.reduce((within, key) => (within[key] ??= {}), patch)[last] = enteredValue(input);
  }
  return patch;
}

// A form that keeps what was typed when its save is refused.
export function policyForm({ revision, save, saved, tools }, ...children) {
  const notice = h("div");
  async function onsubmit(event) {
    event.preventDefault();
    try {
      revision = await save(patchOf(form), revision, form);
      saved();
    } catch (error) {
      notice.replaceChildren(problem(error));
      if (error.code === "REVISION_CONFLICT") {
        revision = await call("revision");
        const advice = t(
          "Someone else changed the policy meanwhile. Your edits are kept: save again to apply them.",
        );
        notice.replaceChildren(problem(new Error(advice)));
      }
    }
  }
  const actions = h("div", { class: "row" }, h("button", { class: "primary" }, t("Save")), tools);
  const form = h("form", { onsubmit }, children, notice, actions);
  return form;
}

export function editDialog(title, options, ...children) {
  const close = () => dialog.close();
  const saved = () => {
    close();
    dispatchEvent(new Event("hashchange"));
  };
  const form = policyForm({ ...options, saved, tools: button(t("Cancel"), close) }, children);
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h("h2", {}, title),
    form,
  );
  document.body.append(dialog);
  dialog.showModal();
}
