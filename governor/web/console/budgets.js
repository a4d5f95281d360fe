import { call } from "./api.js";
import { bar } from "./charts.js";
import { amount, badge, button, card, h, heading, table, time } from "./dom.js";
import { editDialog, fieldset, labelled } from "./forms.js";
import { t } from "./i18n.js";
import { filterForm } from "./usage.js";

export const SPAN_FIELDS = [
  ["monthly_credits", "Monthly credits", "number"],
  ["weekly_credits", "Weekly credits", "number"],
  ["daily_credits", "Daily credits", "number"],
];
export const RATE_FIELDS = [
  ["rate_limits.requests_per_minute", "Requests a minute", "number"],
  ["rate_limits.tokens_per_minute", "Tokens a minute", "number"],
  ["rate_limits.max_concurrent", "Calls at once", "number"],
];

const nameOf = (budget) => (budget.kind === "everyone" ? t("Everyone") : budget.name);

function editShared(rules, budget) {
  const group = !budget && labelled(t("Group (empty for everyone)"), h("input", { name: "group" }));
  function save(patch, expected_revision, form) {
    const name = budget?.name ?? form.elements.group.value.trim();
    return call("update_routing", {
      ...(name ? { groups: { [name]: patch } } : { everyone: patch }),
      expected_revision,
    });
  }
  const limits = fieldset(
    "Limits (empty for none)",
    SPAN_FIELDS,
    budget && (budget.name ? rules.groups[budget.name] : rules.everyone),
  );
  editDialog(
    budget ? nameOf(budget) : t("Add a shared budget"),
    { revision: rules.revision, save },
    h("p", {}, group),
    limits,
  );
}

function topUp({ kind, name, span, ...budget }) {
  const save = (entry) => call("top_up", { ...entry, [kind]: name || true, span });
  const fields = [
    ["credits", "Credits", "number"],
    ["reason", "Reason", "text"],
  ];
  editDialog(
    `${nameOf({ kind, name })}, ${budget.period}`,
    { save },
    fieldset("Top up", fields, {}),
  );
}

export async function budgets(query) {
  const [rows, rules] = await Promise.all([call("budgets", { user: query.user }), call("routing")]);
  const columns = [
    [
      t("Budget"),
      (b) => [
        nameOf(b),
        " ",
        b.alerted_percent > 0 && badge(t("Passed {0}%", b.alerted_percent), "warn"),
      ],
    ],
    [t("Period"), (b) => b.period],
    [
      t("Used"),
      (b) =>
        bar(
          b.left_credits ? b.spent_credits / (b.spent_credits + b.left_credits) : 1,
          !b.left_credits,
        ),
    ],
    [
      t("Limit"),
      (b) =>
        amount(b.limit_credits) + (b.adjusted_credits ? ` + ${amount(b.adjusted_credits)}` : ""),
      true,
    ],
    [t("Left"), (b) => amount(b.left_credits), true],
    [t("Resets"), (b) => time(Date.parse(b.resets_at))],
    [
      "",
      (b) => [
        button(t("Top up"), () => topUp(b)),
        " ",
        b.kind !== "user" && button(t("Edit"), () => editShared(rules, b)),
      ],
      true,
    ],
  ];
  const add = button(t("Add a shared budget"), () => editShared(rules), { class: "primary" });
  return [
    heading(t("Budgets"), filterForm("budgets", [["user", "User"]], query), add),
    card(
      null,
      table(
        columns,
        rows,
        t("No budget is shared. Add one for a group or for everyone, or look up a user's."),
      ),
    ),
  ];
}
