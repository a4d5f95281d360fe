import { call } from "./api.js";
import { RATE_FIELDS, SPAN_FIELDS } from "./budgets.js";
import { bar } from "./charts.js";
import { amount, button, card, faint, h, heading, paged } from "./dom.js";
import { editDialog, fieldset, labelled } from "./forms.js";
import { t } from "./i18n.js";
import { filterForm, link } from "./usage.js";

const FIELDS = [...SPAN_FIELDS, ["groups", "Groups", "list"], ...RATE_FIELDS];

// Access is always stated, so that emptying the list can never widen it.
function accessFields(allow) {
  const access = allow === undefined ? "default" : allow === "none" ? "none" : "listed";
  const fields = [
    ["access", "Access", ["default", "listed", "none"]],
    ["allow", "Listed models", "list"],
  ];
  const set = fieldset("Models", fields, { access, allow: access === "listed" ? allow : [] });
  set.elements.access.options[0].text = t("All models");
  set.elements.allow.addEventListener("input", () => (set.elements.access.value = "listed"));
  return set;
}

function edit(user, revision) {
  const name = !user.user_id && labelled(t("User"), h("input", { name: "user", required: true }));
  function save({ access, allow, ...patch }, expected_revision, form) {
    const chosen = form.elements.access.value;
    if (access !== undefined || allow !== undefined)
      patch.allow = chosen === "listed" ? (allow ?? []) : chosen;
    return call("update_user", {
      ...patch,
      user_id: user.user_id ?? form.elements.user.value.trim(),
      expected_revision,
    });
  }
  editDialog(
    user.user_id ?? t("Add a user"),
    { revision, save },
    h("p", {}, name),
    fieldset("Limits (empty for the default)", FIELDS, user.policy),
    accessFields(user.policy.allow),
  );
}

export async function users(query) {
  const access = ({ allow }) =>
    allow === undefined ? t("All models") : allow === "none" ? t("none") : allow.join(", ");
  const columns = [
    [t("User"), (u) => [link("usage", { user: u.user_id }, u.user_id), " ", faint(u.display_name)]],
    [
      t("This month"),
      (u) =>
        bar(
          u.limit_credits ? u.spent_credits / u.limit_credits : 1,
          u.spent_credits >= u.limit_credits,
        ),
    ],
    [t("Credits spent"), (u) => amount(u.spent_credits), true],
    [t("Limit"), (u) => link("budgets", { user: u.user_id }, amount(u.limit_credits)), true],
    [t("Models"), (u) => access(u.policy)],
    [
      "",
      (u) =>
        button(t("Edit"), () => edit(u, u.revision), { "aria-label": `${t("Edit")} ${u.user_id}` }),
      true,
    ],
  ];
  const add = async () => edit({ policy: {} }, await call("revision"));
  const list = await paged(
    (cursor) => call("users", { user: query.user, cursor }),
    columns,
    t("No such user has a policy or has spent anything this month."),
  );
  return [
    heading(
      t("Users"),
      filterForm("users", [["user", "User"]], query),
      button(t("Add a user"), add, { class: "primary" }),
    ),
    card(null, list),
  ];
}
