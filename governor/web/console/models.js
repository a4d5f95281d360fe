import { call } from "./api.js";
import { RATE_FIELDS } from "./budgets.js";
import { amount, badge, button, card, h, heading, table } from "./dom.js";
import { editDialog, fieldset, labelled } from "./forms.js";
import { t } from "./i18n.js";

const TASKS = ["general", "coding", "reasoning", "writing", "data_analysis", "vision", "tool_use"];
const PRESETS = [75, 85, 95];
const FIELDS = [
  ["enabled", "Enabled", [true, false]],
  ["multiplier", "Multiplier", "number"],
  ["capabilities", "Capabilities", "list"],
  ["context_window", "Context window", "number"],
  ["max_output_tokens", "Output limit", "number"],
  ...RATE_FIELDS,
];
const WEIGHTS = [
  ["weights.input", "Input", "number"],
  ["weights.output", "Output", "number"],
  ["weights.cache_read", "Cache reads", "number"],
  ["weights.cache_write", "Cache writes", "number"],
];

function edit(model, revision) {
  const name =
    !model.route &&
    labelled(t("Route (provider:model)"), h("input", { name: "route", required: true }));
  const preset = (score) =>
    button(t("All {0}", score), () => {
      for (const input of scores.querySelectorAll("input")) input.value = score;
    });
  const fields = TASKS.map((task) => [`quality.${task}`, task, "number"]);
  const scores = fieldset(
    "Quality, 0 to 100",
    fields,
    model,
    h("p", { class: "row" }, PRESETS.map(preset)),
  );
  const save = (patch, expected_revision, form) =>
    call("update_model", {
      ...patch,
      route: model.route ?? form.elements.route.value.trim(),
      expected_revision,
    });
  const sets = [
    fieldset("Model", FIELDS, model),
    scores,
    fieldset("Token weights (empty for 1)", WEIGHTS, model),
  ];
  editDialog(model.route ?? t("Add a model"), { revision, save }, h("p", {}, name), sets);
}

function quality(model) {
  const scores = Object.values(model.quality);
  const [low, high] = [Math.min(...scores), Math.max(...scores)];
  return scores.length
    ? low === high
      ? `${low}`
      : `${low}–${high}`
    : badge(t("No score: Manual only"), "warn");
}

export async function models() {
  const { rows, revision } = await call("models");
  const status = (m) =>
    !m.active
      ? badge(t("Inactive"), "warn")
      : m.enabled
        ? badge(t("Enabled"), "good")
        : badge(t("Disabled"));
  const columns = [
    [t("Model"), (m) => m.route],
    [t("State"), status],
    [t("Multiplier"), (m) => `${amount(m.multiplier)}×`, true],
    [t("Quality"), quality, true],
    [t("Capabilities"), (m) => (m.capabilities ?? ["text", "tool_use"]).join(", ")],
    [
      "",
      (m) =>
        button(t("Edit"), () => edit(m, revision), { "aria-label": `${t("Edit")} ${m.route}` }),
      true,
    ],
  ];
  return [
    heading(
      t("Models"),
      button(t("Add a model"), () => edit({ enabled: true }, revision), { class: "primary" }),
    ),
    card(null, table(columns, rows, t("No models yet. Add one, with its price and its quality."))),
  ];
}
