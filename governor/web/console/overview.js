import { call } from "./api.js";
import { bar, dailyChart } from "./charts.js";
import {
  amount,
  badge,
  card,
  compact,
  count,
  empty,
  faint,
  h,
  heading,
  percent,
  table,
} from "./dom.js";
import { t } from "./i18n.js";
import { dayFilters, link } from "./usage.js";

const figure = (label, value, note) =>
  card(
    null,
    h("div", { class: "faint" }, label),
    h("div", { class: "figure" }, value),
    faint(note),
  );

function savingFigure(saving) {
  const notes = {
    too_few_samples: t("Shown from 100 Auto requests"),
    usage_missing: t("Hidden: over 5% of attempts lack usage"),
  };
  const kept = t("Keeps {0} of configured quality", percent(saving.configured_quality_retention));
  return figure(
    t("Estimated Auto saving"),
    percent(saving.estimated_credit_saving),
    notes[saving.hidden] ?? kept,
  );
}

function healthCard(health) {
  const lines = [
    ...health.problems.map((text) => h("p", { class: "bad" }, text)),
    ...health.warnings.map((text) => h("p", { class: "warn" }, text)),
    ...health.open_routes.map((route) =>
      h("p", { class: "warn" }, t("{0} is resting after failures", route)),
    ),
  ];
  return lines.length > 0 && card(t("Needs attention"), lines);
}

export async function overview(query) {
  const days = { since: query.since, until: query.until };
  const health = await call("health");
  const status = health.ok ? badge(t("Healthy"), "good") : badge(t("Refusing calls"), "bad");
  if (!health.ok) return [heading([t("Overview"), " ", status]), healthCard(health)];
  const stats = await call("stats", days);
  const { total } = stats;
  const head = [
    heading([t("Overview"), " ", status], dayFilters("overview", stats)),
    healthCard(health),
  ];
  if (!total.attempts)
    return [
      head,
      card(null, empty(t("No calls in these days. Govern a client, and its spending shows here."))),
    ];
  const spend = (key, filter) => [
    [
      t(filter === "user" ? "User" : "Model"),
      (row) => link("usage", { ...days, [filter]: row[key] }, row[key]),
    ],
    [t("Share of credits"), (row) => bar(row.credits / total.credits)],
    [t("Requests"), (row) => count(row.requests), true],
    [t("Attempts"), (row) => count(row.attempts), true],
    [t("Credits"), (row) => amount(row.credits), true],
  ];
  return [
    head,
    h(
      "div",
      { class: "grid figures" },
      figure(t("Credits spent"), amount(total.credits), t("{0} tokens", compact(total.tokens))),
      figure(t("Requests"), count(total.requests), t("{0} attempts", count(total.attempts))),
      figure(t("Success rate"), percent(total.success_rate), t("of requests were answered")),
      figure(
        t("Fallback rate"),
        percent(total.fallback_rate),
        t("of requests needed a second attempt"),
      ),
      savingFigure(stats.saving),
    ),
    card(t("Credits by day"), dailyChart(stats, t("Credits by day"))),
    card(
      t("Model mix"),
      table(
        [
          ...spend("route", "route"),
          [t("Success rate"), (row) => percent(row.success_rate), true],
          [t("p95 latency"), (row) => `${count(row.p95_latency_ms)} ms`, true],
        ],
        stats.by_model,
      ),
    ),
    card(t("Top users"), table(spend("user_id", "user"), stats.by_user.slice(0, 10))),
  ];
}
