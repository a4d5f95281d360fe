// The slash command, the model's tool, and the console behind DSH's login.
const MAX_BODY_BYTES = 256 * 1024;

export function installSurfaces(ctx, dsh, current, consolePaths) {
  const ask = async (op, fields) => (await current()).ask(op, fields);

  async function governor({ agent, rawInput }) {
    const model = rawInput.trim();
    try {
      const { selection_mode, manual_route } = await ask(model ? "select" : "open", {
        session: agent.id,
        ...(model && { model }),
      });
      return {
        kind: "success",
        text:
          selection_mode === "auto"
            ? "Model: Auto"
            : `Model: ${manual_route ?? "as picked in DSH"}`,
      };
    } catch (error) {
      return { kind: "error", text: `${error.code}: ${error.message}` };
    }
  }

  ctx.inject(["commands"], ({ commands }) => {
    const description = "Let the governor choose the model, or name one";
    commands.register({
      name: "governor",
      description,
      input: { hint: "auto | provider:model" },
      handler: governor,
    });
  });

  ctx.inject(["tools"], ({ tools }) => {
    tools.register(
      dsh.defineTool({
        name: "governor_usage",
        description:
          "Report the credits that the current user has spent, and what is left of each budget.",
        parameters: {},
        output: { schema: { type: "string" }, render: (_, text) => [{ type: "text", text }] },
        execute: async (_, { agent }) =>
          JSON.stringify(await ask("spending", { session: agent.id })),
      }),
    );
  });

  ctx.inject(["connection"], ({ connection }) => {
    for (const path of consolePaths) {
      const isCall = path.startsWith("api/");
      async function fetch(request) {
        // No other site's form can send this type.
        if (isCall && !request.headers.get("content-type")?.startsWith("application/json"))
          return new Response(null, { status: 415 });
        const body = isCall ? await request.text() : "";
        if (Buffer.byteLength(body) > MAX_BODY_BYTES) return new Response(null, { status: 413 });
        return ask("console", { path, body }).then(
          ({ status, headers, content }) => new Response(content, { status, headers }),
          ({ code, message }) => Response.json({ error: { code, message } }, { status: 503 }),
        );
      }
      connection.fetch.register({
        path: `/api/governor/${path}`,
        methods: [isCall ? "POST" : "GET"],
        requestBody: "buffered",
        fetch,
      });
    }
  });
}
