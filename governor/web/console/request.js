// Why each attempt got its route.
import { call } from "./api.js";
import {
  amount,
  badge,
  card,
  count,
  empty,
  faint,
  h,
  heading,
  paged,
  stateBadge,
  table,
  time,
} from "./dom.js";
import { t } from "./i18n.js";
import { link, tokensOf } from "./usage.js";

const choice = (decision) =>
  [...new Set([decision.routing_mode, decision.strategy])].map((name) => t(name)).join(" → ");
const outcome = (decision) => decision.route_id ?? badge(decision.error_code, "bad");

function stepCard({ decision, state, usage }) {
  const name =
    decision.usage_kind === "conversation"
      ? t("Attempt {0}", decision.fallback_index + 1)
      : t(decision.usage_kind);
  const standing = (row) =>
    row.reason
      ? badge(t(row.reason))
      : row.route === decision.route_id
        ? badge(t("Chosen"), "good")
        : t("Candidate");
  const columns = [
    [t("Model"), (row) => row.route],
    [t("Standing"), standing],
    [t("Quality"), (row) => amount(row.quality), true],
    [t("Multiplier"), (row) => (row.reason ? "–" : `${amount(row.multiplier_ppm / 1e6)}×`), true],
  ];
  const facts = [
    t("{0}, {1} complexity", t(decision.task_type), t(decision.complexity)),
    t("from {0}, confidence {1}", decision.classifier_source, decision.confidence),
    decision.classifier_reason,
    choice(decision),
    decision.stopped_by && t("stopped by {0}", decision.stopped_by),
    decision.minimum_quality != null && t("quality {0} or more", decision.minimum_quality),
    t("Revision {0}", decision.config_revision),
  ];
  const bill = usage && [
    t("{0} tokens", count(tokensOf(usage))),
    t("{0} credits", amount(usage.credit_nanos / 1e9)),
    usage.latency_ms != null && `${count(usage.latency_ms)} ms`,
    usage.http_status && `HTTP ${usage.http_status}`,
    usage.error_code,
  ];
  return card(
    [name, ": ", outcome(decision), " ", state && stateBadge(state)],
    [facts, bill].map((parts) => parts && h("p", {}, parts.filter(Boolean).join(" · "))),
    table(columns, [...decision.candidates, ...decision.exclusions], t("No route was considered.")),
  );
}

export async function request({ id }) {
  const steps = id ? await call("explain", { request_id: id }) : [];
  if (!steps.length)
    return [heading(t("Request")), card(null, empty(t("No decision has this request id.")))];
  const { user_id, session_id, created_at } = steps[0].decision;
  return [
    heading(t("Request")),
    faint([id, user_id, session_id, time(created_at)].join(" · ")),
    steps.map(stepCard),
  ];
}

export async function session({ id }) {
  const columns = [
    [
      t("Time"),
      (row) =>
        link("request", { id: row.parent_request_id ?? row.request_id }, time(row.created_at)),
    ],
    [t("Turn and step"), (row) => `${row.turn}.${row.step}`],
    [t("Model"), outcome],
    [
      t("Task"),
      (row) =>
        row.usage_kind === "conversation"
          ? `${t(row.task_type)}, ${t(row.complexity)}`
          : t(row.usage_kind),
    ],
    [t("Choice"), choice],
    [t("Cause"), (row) => t(row.causes.split(",")[0])],
  ];
  return card(
    t("Decisions"),
    await paged(
      (cursor) => call("decisions", { session: id, cursor }),
      columns,
      t("No decisions yet."),
    ),
  );
}
