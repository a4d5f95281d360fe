import { call } from "./api.js";
import {
  amount,
  badge,
  button,
  card,
  count,
  faint,
  h,
  heading,
  paged,
  problem,
  stateBadge,
  time,
} from "./dom.js";
import { choices, labelled } from "./forms.js";
import { t } from "./i18n.js";

const STATES = ["completed", "failed", "cancelled", "indeterminate", "not_dispatched"];
const DAYS = [
  ["since", "From", "date"],
  ["until", "To", "date"],
];

const address = (page, query) =>
  `#${page}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;
export const link = (page, query, text) => h("a", { href: address(page, query) }, text);
export const tokensOf = (row) =>
  row.input_tokens + row.output_tokens + row.cache_read_tokens + row.cache_write_tokens;

export function filterForm(page, fields, values, ...more) {
  const input = ([name, label, type]) =>
    labelled(t(label), h("input", { name, type, value: values[name] }));
  function onsubmit(event) {
    event.preventDefault();
    location.hash = address(page, Object.fromEntries(new FormData(event.target)));
  }
  return h("form", { class: "row", onsubmit }, fields.map(input), more, h("button", {}, t("Show")));
}

export const dayFilters = (page, values) => filterForm(page, DAYS, values);

function exporter(filters) {
  const notice = h("span", { "aria-live": "polite" });
  async function download(format, cursor) {
    try {
      const result = await call("export", { ...filters, format, cursor });
      const href = URL.createObjectURL(
        new Blob([format === "csv" ? "\ufeff" : "", result.content]),
      );
      h("a", { href, download: `usage.${format}` }).click();
      URL.revokeObjectURL(href);
      const rest =
        result.cursor &&
        button(t("It stopped early: export the rest"), () => download(format, result.cursor));
      notice.replaceChildren(
        faint(t("{0} rows, with pseudonyms", count(result.rows))),
        " ",
        rest || "",
      );
    } catch (error) {
      notice.replaceChildren(problem(error));
    }
  }
  return [
    notice,
    ["csv", "json"].map((format) =>
      button(t("Export {0}", format.toUpperCase()), () => download(format)),
    ),
  ];
}

export async function usage(query) {
  const { since, until, user, route, state } = query;
  const filters = { since, until, user, route, state };
  const columns = [
    [
      t("Time"),
      (row) =>
        link("request", { id: row.parent_request_id ?? row.request_id }, time(row.created_at)),
    ],
    [t("User"), (row) => row.user_id],
    [t("Model"), (row) => row.route_id],
    [t("Task"), (row) => t(row.usage_kind === "conversation" ? row.task_type : row.usage_kind)],
    [
      t("State"),
      (row) => [
        stateBadge(row.state),
        row.fallback_index > 0 && [" ", badge(t("Fallback"), "warn")],
      ],
    ],
    [
      t("Tokens"),
      (row) =>
        (row.estimated ? "≈ " : "") +
        (row.usage_missing && !row.estimated ? "–" : count(tokensOf(row))),
      true,
    ],
    [t("Credits"), (row) => amount(row.credit_nanos / 1e9), true],
  ];
  const states = choices(
    "state",
    [["", t("Any")], ...STATES.map((each) => [each, t(each)])],
    state ?? "",
  );
  const list = await paged(
    (cursor) => call("usage", { ...filters, cursor }),
    columns,
    t("No usage matches these filters."),
  ).catch((error) => (error.code === "CONFIG_INVALID" ? problem(error) : Promise.reject(error)));
  return [
    heading(t("Usage"), exporter(filters)),
    card(
      null,
      filterForm(
        "usage",
        [...DAYS, ["user", "User"], ["route", "Model"]],
        query,
        labelled(t("State"), states),
      ),
    ),
    card(null, list),
    card(null, filterForm("request", [["id", "Explain a request by its id"]], {})),
  ];
}
