// DSH 0.2.1rc2's Python wheel cannot import one package that its web UI needs. See ../dsh.md.
import { registerHooks } from "node:module";

export const inject = ["loader"];

export async function apply(ctx) {
  const missing = "@deepseek-ai/dsh-host-directory-picker";
  const parentURL = import.meta.resolve(`${missing}-browse`);
  registerHooks({
    resolve: (name, context, next) =>
      next(name, name === missing ? { ...context, parentURL } : context),
  });
  await ctx.loader.create({ name: "@deepseek-ai/dsh-api-workspace-controller" });
}
