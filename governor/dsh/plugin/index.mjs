// The llm-governor plugin for DeepSeek Harness. All policy is in the sidecar.
import { callbacksFor } from "./callbacks.mjs";
import { installHooks } from "./hooks.mjs";
import { Sidecar } from "./sidecar.mjs";
import { installSurfaces } from "./surfaces.mjs";

export const name = "llm-governor";
export const inject = ["llm", "sessions", "loader"];

export async function apply(ctx, config) {
  // Through the loader, which gives DSH's own classes wherever this file lies.
  const packages = ["llm", "session", "tools"].map((part) =>
    ctx.loader.import(`@deepseek-ai/dsh-${part}`),
  );
  const dsh = Object.assign({}, ...(await Promise.all(packages)));
  const states = new Map();
  const rivals = () =>
    [...ctx.loader.entries()]
      .filter((row) => row.options.name === "@deepseek-ai/dsh-llm-retry" && !row.disabled)
      .map((row) => row.options.id);
  const sidecar = new Sidecar(
    config.command,
    callbacksFor(ctx, dsh, (id) => states.get(id)?.session ?? ctx.sessions.get(id)),
    rivals,
  );
  ctx.effect(() => () => sidecar.stop());
  const link = await sidecar
    .link()
    .catch((error) => Promise.reject(new Error(`${error.code}: ${error.message}`)));
  installSurfaces(ctx, dsh, installHooks(ctx, dsh, sidecar, states, config), link.greeting.console);
  ctx.provide("governor", sidecar); // the agent loop waits for this, so it never runs without us
}
