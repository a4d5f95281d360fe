// The Python process, and the frames to and from it.
import { spawn } from "node:child_process";
import { decode, encode } from "./msgpack.mjs";

const VERSION = 1;
const START_TIMEOUT_MS = 60_000;
const RESTART_PAUSE_MS = 1_000;

export class Refusal extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

const down = () =>
  new Refusal(
    "GOVERNOR_UNAVAILABLE",
    "the governor's sidecar is not running; see its messages on stderr",
  );

// One life of the process. A request's frames must all go to the same one.
class Link {
  #child;
  #waiting = new Map();
  #running = new Map();
  #lastId = 0;
  alive = true;

  constructor([program, ...words], callbacks) {
    // In a group of its own, so that Ctrl-C leaves it running until DSH has settled its calls.
    const child = spawn(program, words, { stdio: ["pipe", "pipe", "inherit"], detached: true });
    this.#child = child;
    let buffer = Buffer.alloc(0);
    child.stdout.on("data", (data) => {
      buffer = Buffer.concat([buffer, data]);
      while (buffer.length >= 4) {
        const end = 4 + buffer.readUInt32BE();
        if (buffer.length < end) break;
        const body = buffer.subarray(4, end);
        buffer = buffer.subarray(end);
        try {
          this.#receive(decode(body), callbacks);
        } catch {
          this.close();
        }
      }
    });
    this.exited = new Promise((resolve) => child.on("error", resolve).on("close", resolve)).then(
      () => this.close(),
    );
    child.stdin.on("error", () => this.close());
  }

  #receive(frame, callbacks) {
    const { op, id } = frame;
    if (op === "result" || op === "error") {
      const waiter = this.#waiting.get(id);
      this.#waiting.delete(id);
      if (op === "result") waiter?.resolve(frame.value);
      else waiter?.reject(new Refusal(frame.code, frame.message));
    } else if (op === "cancel") this.#running.get(id)?.abort();
    else {
      this.#running.set(id, new AbortController());
      callbacks[op](frame, this.#running.get(id).signal)
        .catch(() => ({ failure: { code: "harness_error" } }))
        .then((answer) => {
          this.#running.delete(id);
          this.tell("answer", id, answer);
        });
    }
  }

  newId = () => ++this.#lastId;

  tell(op, id, fields) {
    const body = encode({ ...fields, op, id });
    const length = Buffer.allocUnsafe(4);
    length.writeUInt32BE(body.length);
    if (this.alive) this.#child.stdin.write(Buffer.concat([length, body]));
  }

  async ask(op, fields, { id = this.newId(), signal } = {}) {
    if (!this.alive) throw down();
    signal?.throwIfAborted();
    // An attempt may be on its way already, and will not be used.
    const cancel = () => {
      this.tell("cancel", id, { sent: false });
      this.#waiting.get(id)?.reject(signal.reason);
    };
    signal?.addEventListener("abort", cancel);
    try {
      return await new Promise((resolve, reject) => {
        this.#waiting.set(id, { resolve, reject });
        this.tell(op, id, fields);
      });
    } finally {
      this.#waiting.delete(id);
      signal?.removeEventListener("abort", cancel);
    }
  }

  // The end of its input tells it to settle what is open, and exit.
  close() {
    this.alive = false;
    this.#child.stdin.end();
    for (const waiter of this.#waiting.values()) waiter.reject(down());
    for (const callback of this.#running.values()) callback.abort();
  }
}

export class Sidecar {
  #link;
  #ready;
  #notBefore = 0;

  constructor(command, callbacks, rivals) {
    Object.assign(this, { command, callbacks, rivals });
  }

  // A dead one is started again when it is next needed.
  async link() {
    if (!this.#link?.alive && Date.now() >= this.#notBefore) {
      const link = new Link(this.command, this.callbacks);
      this.#link = link;
      const hello = {
        version: VERSION,
        callbacks: Object.keys(this.callbacks),
        recovery_owners: this.rivals(),
      };
      this.#ready = link
        .ask("hello", hello, { signal: AbortSignal.timeout(START_TIMEOUT_MS) })
        .then(
          (greeting) => Object.assign(link, { greeting }),
          (error) => {
            this.#notBefore = Math.max(this.#notBefore, Date.now() + RESTART_PAUSE_MS);
            link.close();
            throw error instanceof Refusal ? error : down();
          },
        );
    }
    return this.#ready;
  }

  ask = async (op, fields, options) => (await this.link()).ask(op, fields, options);

  async stop() {
    this.#notBefore = Infinity;
    this.#link?.close();
    await this.#link?.exited;
  }
}
