// In DSH's web UI: the console in Settings, Auto in the model selector, and a tab of decisions.
window.__ModuleLoader__.load({
  id: "llm-governor-dsh",
  factory(require) {
    const { createElement: h, useEffect, useState } = require("react");
    const BASE = "/api/governor/";

    const frame = (title, hash) =>
      h("iframe", {
        title,
        src: `${BASE}index.html#${hash}`,
        style: { width: "100%", height: "100%", minHeight: "70vh", border: 0 },
      });

    function Selector({ sessionId }) {
      const [state, setState] = useState({ routes: [] });
      async function ask(change) {
        const request = { method: "POST", headers: { "content-type": "application/json" } };
        const body = JSON.stringify({ session: sessionId, ...change });
        const answer = await fetch(`${BASE}api/selection`, { ...request, body })
          .then((response) => response.json())
          .catch((error) => ({ error }));
        setState((known) => (answer.error ? { ...known, error: answer.error } : answer));
      }
      useEffect(() => {
        if (!sessionId) return undefined;
        ask();
        const timer = setInterval(() => document.hidden || ask(), 2_000); // the slash command changes it too
        return () => clearInterval(timer);
      }, [sessionId]);
      const value = state.selection_mode === "auto" ? "auto" : (state.manual_route ?? "");
      const routes = [...new Set([value, "auto", ...state.routes])].filter(
        (route) => route !== "auto",
      );
      return h(
        "select",
        {
          "aria-label": "Model",
          title: state.error?.message,
          value,
          onChange: (event) => ask({ model: event.target.value }),
          style: {
            font: "inherit",
            color: "inherit",
            background: "transparent",
            border: 0,
            maxWidth: "16rem",
          },
        },
        h("option", { value: "auto" }, "Auto"),
        routes.map((route) =>
          h(
            "option",
            { key: route, value: route, disabled: !route },
            route || state.error?.code || "Default model",
          ),
        ),
      );
    }

    return {
      inject: ["slots"],
      apply(ctx) {
        const add = (name, options, component) =>
          ctx.slots.inject(name, () => ctx.slots.register({ name, ...options }, component));
        const entry = { id: "governor", order: 90, label: () => "Governor" };
        add("settings.section", entry, () => frame("Governor", "overview"));
        add("conversation.view", entry, ({ sessionId }) =>
          frame("Decisions", `session?${new URLSearchParams({ id: sessionId })}`),
        );
        add("conversation.input.model", { priority: -10 }, Selector);
      },
    };
  },
});
