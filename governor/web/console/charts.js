import { amount, compact, h, svg } from "./dom.js";

export function bar(share, alarming = false) {
  const filled = h("div");
  filled.style.width = `${Math.min(1, share || 0) * 100}%`;
  return h("div", { class: alarming ? "bar full" : "bar", "aria-hidden": "true" }, filled);
}

function roundUp(value) {
  const step = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 4, 6, 8, 10].map((n) => n * step).find((top) => top >= value);
}

// One column for each day from `since` to `until`, also for a day with nothing.
export function dailyChart({ since, until, by_day }, label) {
  const credits = new Map(by_day.map((row) => [row.day, row.credits]));
  const days = [];
  for (let ms = Date.parse(since); ms <= Date.parse(until); ms += 86_400_000) {
    days.push(new Date(ms).toISOString().slice(0, 10));
  }
  const top = roundUp(Math.max(...credits.values()));
  const at = (share) => `${share * 100}%`;
  const width = 1 / days.length;
  const grid = [0, 0.25, 0.5, 0.75, 1].map((share) => [
    svg("line", { x1: 0, x2: "100%", y1: at(1 - share), y2: at(1 - share) }),
    svg("text", { x: -8, y: at(1 - share), dy: 4, "text-anchor": "end" }, compact(top * share)),
  ]);
  const columns = days.map((day, n) => {
    const value = credits.get(day) ?? 0;
    const box = {
      x: at((n + 0.14) * width),
      width: at(0.72 * width),
      y: at(1 - value / top),
      height: at(value / top),
    };
    const labelled = (days.length - 1 - n) % Math.ceil(days.length / 6) === 0;
    return [
      svg("rect", { ...box, rx: 2 }, svg("title", {}, `${day}: ${amount(value)}`)),
      labelled &&
        svg(
          "text",
          { x: at((n + 0.5) * width), y: "100%", dy: 18, "text-anchor": "middle" },
          day.slice(5),
        ),
    ];
  });
  return h(
    "div",
    { class: "chart" },
    svg("svg", { role: "img", "aria-label": label }, grid, columns),
  );
}
