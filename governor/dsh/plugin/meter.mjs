// What DSH's chunks say of an attempt, in the governor's terms.
const PROGRESS_MS = 1_000;

const FINISHES = { stop: "stop", "tool-calls": "tool_calls", "max-tokens": "length" };
// One of DSH's adapters gives no status, so its codes stand in.
const FAULTS = {
  RATE_LIMIT: [429, "rate_limit"],
  QUOTA: [429, "rate_limit"],
  SERVER: [null, "server_error"],
  TIMEOUT: [null, "timeout"],
  TRANSPORT: [null, "transport"],
  EMPTY_RESPONSE: [null, "empty_response"],
  STREAM_CLOSED: [null, "stream_cut_short"],
  AUTH: [null, "authentication_error"],
  INVALID_REQUEST: [null, "invalid_request_error"],
  CONTEXT_WINDOW_EXCEEDED: [null, "context_length_exceeded"],
};

const MAX_MESSAGE = 8_000;

function fault({ code, message = "", status, providerRetryAfterMs } = {}) {
  // That adapter's message begins with the status, and goes on with the provider's error.
  const [, stated, words] = /^(?:([45]\d\d):? )?(.*)$/s.exec(message.slice(0, MAX_MESSAGE));
  const [usual, word] = FAULTS[code] ?? [null, "unknown"];
  // DSH also says QUOTA for a 429 that only mentions the word.
  const broke = code === "QUOTA" && /insufficient[_ ](quota|balance)/i.test(message);
  return {
    status: status ?? (stated ? Number(stated) : usual),
    body: words,
    code: broke ? "insufficient_quota" : word,
    retry_after: providerRetryAfterMs === undefined ? null : providerRetryAfterMs / 1000,
  };
}

export class Meter {
  report = { output_bytes: 0 };
  ending = { cancelled: true }; // until a finish chunk says otherwise
  #told = 0;

  // `onProgress` is called once a second at most, so that a lost harness is still charged.
  constructor(onProgress) {
    this.onProgress = onProgress;
  }

  read(chunk) {
    if (chunk.type.endsWith("-delta")) {
      const text =
        chunk.type === "tool-call-delta" ? chunk.argumentsDelta || chunk.name : chunk.text;
      this.report.output_bytes += Buffer.byteLength(text ?? "");
      if (text && Date.now() - this.#told >= PROGRESS_MS) {
        this.#told = Date.now();
        this.onProgress?.(this.report);
      }
    } else if (chunk.type === "usage") {
      const {
        inputTokens = 0,
        outputTokens = 0,
        cacheReadTokens = 0,
        cacheWriteTokens = 0,
      } = chunk.usage;
      const usage = {
        input_tokens: inputTokens,
        output_tokens: outputTokens,
        cache_read_tokens: cacheReadTokens,
        cache_write_tokens: cacheWriteTokens,
      };
      // All zeros is how DSH says that the provider gave none.
      if (Object.values(usage).some(Boolean)) this.report.usage = usage;
    } else if (chunk.type === "finish") {
      const { kind, failure } = chunk.reason;
      if (kind === "error") this.ending = { failure: fault(failure) };
      else if (kind !== "aborted") this.ending = { finish: FINISHES[kind] ?? kind };
    }
  }

  get settlement() {
    return { ...this.report, ...this.ending };
  }
}
