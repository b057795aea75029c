// Runs a pane's loads one after another, so that a slow answer never overwrites a newer one.

export class Queue {
  #controller = new AbortController();
  #last = Promise.resolve();

  /** `job` is given a signal, to pass to its requests. */
  run(job) {
    const { signal } = this.#controller;
    const result = this.#last.then(() => {
      signal.throwIfAborted();
      return job(signal);
    });
    this.#last = result.catch(() => {}); // The caller hears of it.
    return result;
  }

  /** Aborts the jobs so far. */
  clear() {
    this.#controller.abort();
    this.#controller = new AbortController();
  }
}
