// Turns successive answers of /cluster into what the views show: rates, their recent history, and
// workers that keep their colours.

export const HISTORY_SECONDS = 60;
// Workers report their busy time about once a second, so a rate over one poll would flicker.
const RATE_SECONDS = 2.5;
const COLOURS = 6;
// The coordinator forgets a lost worker that had joined, or whose name no longer resolves.
const MOURNING_SECONDS = 300;

const NO_SHARE = { first_layer: 0, end_layer: 0, end_division: {}, portion: null, experts: {} };

export class Monitor {
  #samples = [];
  #points = [];
  #known = new Map();

  // Returns the report, with `workers` filled out and with `rates` and `history`.
  take(report, time) {
    this.#samples = this.#samples.filter((sample) => sample.time > time - 2 * RATE_SECONDS);
    const earlier = this.#samples.findLast((sample) => sample.time <= time - RATE_SECONDS) ?? this.#samples[0];
    this.#samples.push({ report, time });
    // A restart sets the totals back to zero.
    const growth = (now, before) => (before <= now ? (now - before) / (time - earlier.time) : 0);

    const workers = this.#workersOf(report, time).map((worker) => {
      const before = earlier?.report.workers.find((each) => each.address === worker.address);
      return { ...worker, busy: Math.min(growth(worker.busy_seconds, before?.busy_seconds), 1) };
    });
    const rates = {
      generated: growth(report.generated_tokens, earlier?.report.generated_tokens),
      prompt: growth(report.prompt_tokens, earlier?.report.prompt_tokens),
      busy: new Map(workers.map((worker) => [worker.address, worker.busy])),
    };
    this.#points = [...this.#points.filter((point) => point.time > time - HISTORY_SECONDS), { time, ...rates }];
    const history = this.#points.map((point) => ({ ...point, age: time - point.time }));
    return { ...report, workers, rates, history };
  }

  #workersOf(report, time) {
    for (const worker of report.workers) {
      const colour = this.#known.get(worker.address)?.colour ?? this.#leastUsedColour();
      this.#known.set(worker.address, { ...worker, colour, seen: time });
    }
    for (const [address, worker] of this.#known) {
      if (worker.seen < time - MOURNING_SECONDS) this.#known.delete(address);
      else if (worker.seen < time) Object.assign(worker, NO_SHARE, { state: "lost", detail: "it has left the cluster" });
    }
    return [...this.#known.values()];
  }

  #leastUsedColour() {
    const colours = Array.from({ length: COLOURS }, (_, index) => `var(--worker-${index})`);
    const uses = colours.map((colour) => [...this.#known.values()].filter((worker) => worker.colour === colour).length);
    return colours[uses.indexOf(Math.min(...uses))];
  }
}
