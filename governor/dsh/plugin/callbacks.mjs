// What the governor asks of DSH.
import { randomUUID } from "node:crypto";
import { Meter } from "./meter.mjs";

// Marks a call that is admitted already, so that our own hook lets it pass.
export const ADMITTED = `governor-${randomUUID()}`;

async function describe(ctx, provider, listed) {
  const info = await ctx.llm.resolveModelInfo(provider, listed.id).catch(() => listed);
  const modalities = info.inputModalities ?? listed.inputModalities;
  return {
    id: listed.id,
    vision: modalities?.includes("image"),
    context_window: info.context?.contextWindow,
  };
}

export function callbacksFor(ctx, dsh, sessionOf) {
  return {
    async catalogue() {
      const listing = ctx.llm.listProviders().map(async ({ id }) => {
        const models = await ctx.llm.listModels(id).catch(() => []);
        return [id, await Promise.all(models.map((model) => describe(ctx, id, model)))];
      });
      return { value: Object.fromEntries(await Promise.all(listing)) };
    },

    async complete({ provider, model, system, text, temperature, max_output_tokens }, signal) {
      const messages = [
        dsh.createUserMessage({ content: [{ type: "text", text }], source: { kind: "user" } }),
      ];
      const info = await ctx.llm.resolveModelInfo(provider, model);
      // Reasoning would use up the short output.
      const reasoningEffort = info.reasoning?.efforts
        ?.map((effort) => effort.id ?? effort)
        .find((id) => id === "off");
      const call = {
        provider,
        model,
        system,
        messages,
        temperature,
        maxTokens: max_output_tokens,
        signal,
      };
      const meter = new Meter();
      let value = "";
      for await (const chunk of ctx.llm.stream({
        ...call,
        ...(reasoningEffort && { reasoningEffort }),
        purpose: ADMITTED,
      })) {
        meter.read(chunk);
        if (chunk.type === "text-delta") value += chunk.text;
      }
      return { ...meter.settlement, value };
    },

    // Only what ties the log to the ledger. An event type of our own would stop a resume.
    async append_decision({ decision: { id, session_id, route_id, error_code, decision_hash } }) {
      const session = sessionOf(session_id);
      if (!session) return { value: false };
      dsh.appendPluginRecord(session, "plugin:governor/decision", {
        id,
        route_id,
        error_code,
        decision_hash,
      });
      return { value: await ctx.sessions.flush(session) };
    },
  };
}
