import { call } from "./api.js";
import { RATE_FIELDS } from "./budgets.js";
import { amount, button, card, count, empty, faint, h, heading, problem, table } from "./dom.js";
import { fieldset, patchOf, policyForm } from "./forms.js";
import { t } from "./i18n.js";

const SECTIONS = {
  Choice: [
    ["routing.default", "Default mode", ["manual", "auto", "quality_first", "credit_first"]],
    ["routing.credit_first.minimum_quality", "Credit First: minimum quality", "number"],
    ["routing.credit_first.on_no_match", "If no model is good enough", ["none", "quality_first"]],
  ],
  auto: [
    ["auto.quality_threshold.low", "Quality for low complexity", "number"],
    ["auto.quality_threshold.medium", "Quality for medium complexity", "number"],
    ["auto.quality_threshold.high", "Quality for high complexity", "number"],
    ["auto.confidence_threshold", "Confidence threshold", "number"],
  ],
  Fallback: [
    ["fallback.enabled", "Enabled", ["", true, false]],
    ["fallback.max_attempts", "Attempts at most", "number"],
    ["fallback.strategy", "Where Manual falls back to", ["quality_first", "credit_first", "auto"]],
  ],
  Credits: [
    ["credits.default_monthly_credits", "Default monthly credits", "number"],
    ["credits.default_weekly_credits", "Default weekly credits", "number"],
    ["credits.default_daily_credits", "Default daily credits", "number"],
    ["credits.hard_cap", "Hard cap", [false, true]],
    ["credits.free_routes_stay_open", "Free routes stay open", [false, true]],
    ["credits.alert_percents", "Alert at these percentages", "numbers"],
  ],
  "Rate limits for each user": RATE_FIELDS,
};

function estimate({ before, after, refused, since, until, stopped_early }) {
  if (!before.requests) return empty(t("There are no completed requests to replay."));
  const sides = (format) => [
    ["", (row) => row[0]],
    [t("Recorded"), (row) => format(row[1]), true],
    [t("Proposed"), (row) => format(row[2]), true],
    [t("Change"), (row) => (row[2] > row[1] ? "+" : "") + format(row[2] - row[1]), true],
  ];
  const totals = [
    ["Credits", "credits"],
    ["Requests served", "requests"],
    ["Configured quality", "configured_quality"],
  ];
  const routes = Object.keys({ ...before.model_mix, ...after.model_mix });
  const rows = [
    ...totals.map(([label, key]) => [t(label), before[key], after[key]]),
    ...routes.map((route) => [route, before.model_mix[route] ?? 0, after.model_mix[route] ?? 0]),
  ];
  const refusals = [
    [t("User"), (r) => r.user_id],
    [t("Refusal"), (r) => r.code],
    [t("Requests"), (r) => count(r.requests), true],
  ];
  return [
    faint(
      t("An estimate, from the recorded requests of {0} to {1}.", since, until),
      stopped_early && t(" Only the first were replayed."),
    ),
    table(sides(amount), rows),
    table(refusals, refused, t("Nobody would have been refused.")),
  ];
}

export async function routing() {
  const rules = await call("routing");
  const result = h(
    "div",
    { "aria-live": "polite" },
    empty(t("Change a setting, then try it on recent requests before you save.")),
  );
  async function tryIt() {
    result.replaceChildren(empty(t("Replaying…")));
    result.replaceChildren(
      h("div", {}, await call("whatif", { patch: patchOf(form) }).then(estimate, problem)),
    );
  }
  const form = policyForm(
    {
      revision: rules.revision,
      save: (patch, expected_revision) => call("update_routing", { ...patch, expected_revision }),
      saved: () => dispatchEvent(new Event("hashchange")),
      tools: button(t("What if?"), tryIt),
    },
    Object.entries(SECTIONS).map(([title, fields]) => fieldset(title, fields, rules)),
  );
  return [
    heading(t("Routing"), faint(t("Revision {0}", rules.revision))),
    h("div", { class: "grid" }, card(null, form), card(t("What if?"), result)),
  ];
}
