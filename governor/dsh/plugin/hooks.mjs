// DSH's agent loop, put under the governor's attempt loop. Nothing is decided here.
import { randomUUID } from "node:crypto";
import { ADMITTED } from "./callbacks.mjs";
import { Flight } from "./flight.mjs";
import { hasTimeLimit, withinTimeLimits } from "./patience.mjs";
import { Refusal } from "./sidecar.mjs";

const HALF_PROMPT = 4_000; // the classifiers read no more
const ENDLESS_RETRIES = 99; // stands for the policy `always`
const routeOf = ({ provider, model }) => `${provider}:${model}`;
const hasImage = ({ type, content }) =>
  type === "image" || (Array.isArray(content) && content.some(hasImage));
const excerpt = (text) =>
  text.length > 2 * HALF_PROMPT
    ? `${text.slice(0, HALF_PROMPT)}\n${text.slice(-HALF_PROMPT)}`
    : text;

// A route or a limit that we changed comes back as the next proposal, without the user's settings.
function usersOwn(state, proposal) {
  const { own, returned } = state;
  const isOurs = returned && routeOf(proposal) === routeOf(returned);
  const changed =
    isOurs &&
    (routeOf(own) !== routeOf(returned) ||
      (own.maxTokens !== returned.maxTokens && proposal.maxTokens === returned.maxTokens));
  if (!changed) state.own = proposal;
  return state.own;
}

export function installHooks(ctx, dsh, sidecar, states, config) {
  const on = (name, listener) => ctx.on(name, listener, { global: true, prepend: true });
  const forDsh = (error) =>
    error instanceof Refusal ? new dsh.LlmError(error.message, error.code) : error;
  let catalogueChanged = true;
  let refreshing;

  function stateOf(session) {
    if (!states.has(session.id)) states.set(session.id, { ours: new Set(), prompt: {} });
    return Object.assign(states.get(session.id), { session });
  }

  async function current() {
    const link = await sidecar.link();
    if (catalogueChanged) {
      catalogueChanged = false;
      refreshing = link.ask("refresh").catch(() => (catalogueChanged = true));
    }
    await refreshing;
    return link;
  }

  function open(link, session) {
    const { parentSession, origin } = session.header;
    // A fork whose parent the governor never saw starts afresh. A subagent may not.
    const alone = (error) =>
      origin === "subagent" || !parentSession
        ? Promise.reject(error)
        : link.ask("open", { session: session.id });
    return link
      .ask("open", { session: session.id, parent: parentSession, fork: origin !== "subagent" })
      .catch(alone);
  }

  async function beginTurn(link, state, turn) {
    const { id, header } = state.session;
    state.selection = await open(link, state.session);
    if ((config.turnMaxTokens || config.turnMaxSeconds) && header.origin !== "subagent") {
      // A turn that a subagent's end begins is still the same piece of work.
      if (state.prompt.text || !state.scope) state.scope = `turn-${turn}-${randomUUID()}`;
      await link.ask("task", {
        session: id,
        scope: state.scope,
        max_tokens: config.turnMaxTokens,
        max_seconds: config.turnMaxSeconds,
      });
    }
    state.turn = turn;
  }

  // DSH proposes our last route back to us, so only a new one can be the user's own pick.
  async function notePick(link, state, proposed) {
    const { selection_mode, manual_route } = state.selection;
    const unchosen = selection_mode === "manual" && !manual_route;
    const isNew = state.proposed && proposed !== state.proposed && !state.ours.has(proposed);
    if (unchosen || isNew)
      state.selection = await link.ask("select", { session: state.session.id, model: proposed });
    if (!state.proposed || isNew) state.proposed = proposed;
  }

  async function onRoute(proposal, { provider, model, max_output_tokens }) {
    const { reasoningEffort, maxTokens, ...rest } = proposal;
    const same = proposal.provider === provider && proposal.model === model;
    const ceiling =
      same || !max_output_tokens
        ? null
        : (await ctx.llm.resolveModelInfo(provider, model).catch(() => ({}))).defaultMaxTokens;
    return {
      ...rest,
      provider,
      model,
      ...(same && reasoningEffort !== undefined && { reasoningEffort }),
      ...(max_output_tokens && { maxTokens: Math.min(max_output_tokens, ceiling ?? Infinity) }),
    };
  }

  on("agent/pre-step", async ({ agent, step }, next) => {
    const verdict = await next();
    const state = stateOf(agent.session);
    const typed = (verdict.messages ?? [])
      .filter((message) => message.source?.kind === "user")
      .flatMap((message) => message.content);
    const text = excerpt(
      typed.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n"),
    );
    const earlier_images = [...agent.session.deriveMessages(), ...(verdict.messages ?? [])].some(
      hasImage,
    );
    state.prompt = {
      text,
      images: typed.some(hasImage),
      earlier_images,
      tools: true,
      tool_result: step > 1 && !typed.length,
    };
    return verdict;
  });

  on("agent/request", async ({ agent, turn, signal }, next) => {
    const state = stateOf(agent.session);
    const proposal = usersOwn(state, await next());
    try {
      if (!state.flight?.ready) {
        const link = await current();
        if (state.turn !== turn) await beginTurn(link, state, turn);
        await notePick(link, state, routeOf(proposal));
        const prompt = { ...state.prompt, context_tokens: state.contextTokens };
        const preset =
          ctx.get("agentPresets") &&
          ctx.get("sessionProjections").stateOf(agent.session, "agentPreset");
        state.flight = await Flight.begin(
          link,
          { session: agent.id, prompt, preset, max_output_tokens: proposal.maxTokens },
          signal,
        );
      }
      state.ours.add(routeOf(state.flight.attempt));
      state.returned = await onRoute(proposal, state.flight.attempt);
      return state.returned;
    } catch (error) {
      throw forDsh(error);
    }
  });

  function retriesOf(provider) {
    if (!ctx.llm.listProviders().some(({ id }) => id === provider)) return 0;
    return ctx.llm.providerRetryPolicy(provider).maxRetries ?? ENDLESS_RETRIES;
  }

  // Titles, compaction and anything else that skips `agent/request`.
  async function admitAside(options) {
    const link = await current();
    const state = states.get(options.sessionId);
    if (state) await open(link, state.session);
    if (state && options.purpose === "compaction") state.contextTokens = undefined;
    const context_tokens = Math.ceil(
      Buffer.byteLength(JSON.stringify([options.system, options.messages, options.tools])) / 4,
    );
    const request = {
      session: options.sessionId ?? "dsh",
      prompt: { context_tokens },
      model: routeOf(options),
    };
    return Flight.begin(
      link,
      {
        ...request,
        max_output_tokens: options.maxTokens,
        usage_kind: options.purpose ?? "auxiliary",
      },
      options.signal,
    );
  }

  on("llm/stream", async function* (options, next) {
    if (options.purpose === ADMITTED) return yield* next();
    const isStep = dsh.isAgentLoopRequest(options);
    const state = states.get(options.sessionId);
    const flight = isStep
      ? state?.flight
      : await admitAside(options).catch((error) => Promise.reject(forDsh(error)));
    if (!flight?.ready || routeOf(flight.attempt) !== routeOf(options)) {
      flight?.withdraw();
      throw new dsh.LlmError("this call was not admitted by the governor", "GOVERNOR_UNAVAILABLE");
    }
    const { finalize, max_output_tokens } = flight.attempt;
    const lowered = max_output_tokens && !(options.maxTokens <= max_output_tokens);
    const { tools, ...toolless } = options;
    const changed = {
      ...(finalize ? toolless : options),
      ...(lowered && { maxTokens: max_output_tokens }),
      purpose: ADMITTED,
    };
    const { attempt } = flight;
    const openWith = (stop) =>
      ctx.llm.stream({
        ...changed,
        signal: AbortSignal.any([stop, options.signal].filter(Boolean)),
      });
    let openStream = finalize || lowered ? openWith : next;
    if (hasTimeLimit(attempt)) openStream = () => withinTimeLimits(attempt, openWith);
    yield* flight.carry(openStream, retriesOf(options.provider));
    // What the last call read. Adding what is new could refuse a context that DSH would compact.
    const { usage } = flight;
    if (isStep && usage)
      state.contextTokens = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens;
  });

  on("agent/request-error", async ({ agent, failure, signal }, next) => {
    const aborted = new Promise((resolve) =>
      signal.addEventListener("abort", () => resolve(null), { once: true }),
    );
    const outcome = await Promise.race([states.get(agent.id)?.flight?.outcome, aborted]);
    if (outcome instanceof Refusal) throw forDsh(outcome);
    if (outcome) return { kind: "retry" };
    return failure.code === "CONTEXT_WINDOW_EXCEEDED" ? next() : undefined;
  });

  on("session/event", (session, { type }) => {
    const state = states.get(session.id);
    if (state && (type === "step/end" || type === "turn/end")) {
      state.flight?.withdraw();
      state.flight = null;
    }
  });
  on("session/disposed", (session) => {
    states.get(session.id)?.flight?.withdraw();
    return states.delete(session.id);
  });
  on("llm/adapters-updated", () => {
    catalogueChanged = true;
  });
  return current;
}
