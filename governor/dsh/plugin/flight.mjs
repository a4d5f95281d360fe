// One request, from its first attempt to its last settlement.
import { Meter } from "./meter.mjs";

export class Flight {
  attempt; // admitted, and not used yet

  static async begin(link, request, signal) {
    const flight = Object.assign(new Flight(), { link, id: link.newId() });
    flight.attempt = await link.ask("request", request, { id: flight.id, signal });
    return flight;
  }

  get ready() {
    return Boolean(this.attempt && this.link.alive);
  }

  // `outcome` never rejects. It gives the next attempt, null for none, or a refusal.
  #settle(settlement) {
    this.outcome = this.link.ask("settle", settlement, { id: this.id }).then(
      (attempt) => {
        this.attempt = attempt;
        if (this.withdrawn) this.withdraw();
        return attempt;
      },
      (refusal) => refusal,
    );
  }

  withdraw() {
    this.withdrawn = true;
    if (this.attempt) this.#settle({ sent: false });
    this.attempt = null;
  }

  // `retries` are those that DSH would have made by itself.
  async *carry(open, retries) {
    const meter = new Meter((report) => this.link.tell("progress", this.id, report));
    this.attempt = null;
    try {
      for await (const chunk of open()) {
        meter.read(chunk);
        yield chunk;
      }
    } catch (error) {
      if (!meter.report.output_bytes && error?.name !== "AbortError")
        meter.ending = { failure: { code: "harness_error" } };
      throw error;
    } finally {
      this.usage = meter.report.usage;
      if (meter.ending.failure) meter.ending.failure.retries = retries;
      this.#settle(meter.settlement);
      // After a failure, the answer may wait for a back-off or for quota. The error hook waits.
      if (!meter.ending.failure) await this.outcome;
    }
  }
}
