import { signIn } from "./api.js";
import { budgets } from "./budgets.js";
import { button, card, faint, h, problem } from "./dom.js";
import { labelled } from "./forms.js";
import { language, switchLanguage, t } from "./i18n.js";
import { models } from "./models.js";
import { overview } from "./overview.js";
import { request, session } from "./request.js";
import { routing } from "./routing.js";
import { usage } from "./usage.js";
import { users } from "./users.js";

const TABS = {
  overview: "Overview",
  models: "Models",
  users: "Users",
  budgets: "Budgets",
  routing: "Routing",
  usage: "Usage",
};
const PAGES = new Map(
  Object.entries({ overview, models, users, budgets, routing, usage, request, session }),
);
const root = document.documentElement;
let visits = 0;

function switchTheme() {
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("governor-theme", root.dataset.theme);
}

function signInCard() {
  const token = h("input", { type: "password", autocomplete: "off", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(token.value);
    render();
  };
  const form = h(
    "form",
    { class: "row", onsubmit },
    labelled(t("Token"), token),
    h("button", { class: "primary" }, t("Sign in")),
  );
  return card(t("Sign in"), form, faint(t("`governor console` says which file holds the token.")));
}

function top(name) {
  const tab = ([page, label]) =>
    h("a", { href: `#${page}`, "aria-current": page === name && "page" }, t(label));
  const tools = [
    button(language === "zh" ? "English" : "中文", () => {
      switchLanguage();
      render();
    }),
    button(t("Theme"), switchTheme),
  ];
  return h(
    "header",
    {},
    h("strong", {}, "Governor"),
    h("nav", {}, Object.entries(TABS).map(tab)),
    h("div", { class: "row" }, tools),
  );
}

async function render() {
  if (location.hash.startsWith("#token=")) {
    signIn(decodeURIComponent(location.hash.slice("#token=".length)));
    history.replaceState(null, "", "#overview");
  }
  const [asked, query] = location.hash.slice(1).split("?");
  const name = PAGES.has(asked) ? asked : "overview";
  const visit = ++visits;
  let content;
  try {
    content = await PAGES.get(name)(Object.fromEntries(new URLSearchParams(query)));
  } catch (error) {
    content =
      error.code === "UNAUTHORIZED"
        ? signInCard()
        : card(null, problem(error), button(t("Try again"), render));
  }
  if (visit !== visits) return;
  root.lang = language;
  const main = h("main", { tabindex: -1, "data-page": name }, content);
  // One session's view is a tab inside a harness, which has its own navigation.
  document.body.replaceChildren(...(name === "session" ? [main] : [top(name), main]));
  if (visit > 1) main.focus({ preventScroll: true });
}

if (localStorage.getItem("governor-theme"))
  root.dataset.theme = localStorage.getItem("governor-theme");
addEventListener("hashchange", render);
render();
