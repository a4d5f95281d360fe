import { CHINESE, WORDS } from "./words.js";

const KEY = "governor-language";
const own = (table, key) => (Object.hasOwn(table, key) ? table[key] : undefined);

export let language =
  localStorage.getItem(KEY) ?? (navigator.language.startsWith("zh") ? "zh" : "en");

export function switchLanguage() {
  language = language === "zh" ? "en" : "zh";
  localStorage.setItem(KEY, language);
}

export function t(key, ...values) {
  const chinese = language === "zh";
  const text =
    own(WORDS, key)?.[chinese ? 1 : 0] ?? (chinese ? own(CHINESE, key) : undefined) ?? key;
  return text.replace(/\{(\d)\}/g, (whole, n) => values[n] ?? whole);
}
