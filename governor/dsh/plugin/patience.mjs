// Giving up on a provider that is silent for longer than the attempt's time limits.
const TIMED_OUT = {
  type: "finish",
  reason: {
    kind: "error",
    failure: { code: "TIMEOUT", message: "the provider was silent for too long" },
  },
};

export const hasTimeLimit = (attempt) =>
  Boolean(attempt.first_output_seconds || attempt.idle_seconds);

// `open` takes a signal that hangs up. Only the time spent waiting for the provider counts.
export async function* withinTimeLimits(attempt, open) {
  const stop = new AbortController();
  const chunks = open(stop.signal)[Symbol.asyncIterator]();
  let untilOutput = (attempt.first_output_seconds ?? Infinity) * 1000;
  let hasOutput = false;
  try {
    while (true) {
      const limit = hasOutput ? (attempt.idle_seconds ?? Infinity) * 1000 : untilOutput;
      const timer = limit < Infinity && setTimeout(() => stop.abort(), limit);
      const began = Date.now();
      const { done, value } = await chunks
        .next()
        .catch((error) => (stop.signal.aborted ? {} : Promise.reject(error)))
        .finally(() => clearTimeout(timer));
      if (stop.signal.aborted) return yield TIMED_OUT;
      if (done) return;
      untilOutput -= Date.now() - began;
      hasOutput ||= value.type.endsWith("-delta");
      yield value;
    }
  } finally {
    await chunks.return?.();
  }
}
