// Each worker's card in the cluster view, and its line beside the chat.
import { html, phrases } from "./dom.js";
import { bytes, capital, layerRange, percent, plural, sum } from "./format.js";

const TONES = {
  ready: "good", lost: "bad", connecting: "warn", receiving: "warn", loading: "warn", slow: "warn", probation: "warn", draining: "warn",
};
const PROGRESS = { receiving: "Receiving weights", loading: "Loading" };
const MEMORY_USES = { weights: "Weights", kv_cache: "KV cache", recurrent_state: "State", scratch: "Scratch" };

const expertsOf = (worker) => sum(Object.values(worker.experts).map((held) => held.length));

function roleOf(worker) {
  const layers = worker.first_layer < worker.end_layer && layerRange(worker.first_layer, worker.end_layer);
  if (worker.portion) return [`part of ${layers}`];
  return [layers, expertsOf(worker) > 0 && plural(expertsOf(worker), "expert")].filter(Boolean);
}

// `parts` are {share, colour}. The figures stand beside it, so it is only a picture.
const meter = (parts) => html("div", { class: "meter", "aria-hidden": "true" },
  parts.map(({ share, colour }) => html("i", { "--share": share, "--colour": colour })));

const gauge = (name, figure, parts, legend) =>
  html("div", { class: "gauge" }, html("span", {}, name), html("span", {}, figure), meter(parts), legend);

const shareGauge = (name, share, suffix = "") => gauge(name, percent(share) + suffix, [{ share }]);

function memoryGauge({ planned_bytes: planned, memory_bytes: usable, colour }) {
  const uses = Object.keys(planned).filter((use) => use !== "total" && planned[use] > 0);
  const parts = uses.map((use, index) => ({
    label: `${MEMORY_USES[use] ?? use} ${bytes(planned[use])}`,
    share: planned[use] / usable,
    colour: `color-mix(in srgb, ${colour} ${100 - (75 * index) / Math.max(uses.length - 1, 2)}%, var(--raised))`,
  }));
  const legend = html("div", { class: "legend" }, parts.map((part) =>
    html("span", {}, html("i", { class: "swatch", "--colour": part.colour }), part.label)));
  return gauge("Memory", `${bytes(planned.total)} of ${bytes(usable)}`, parts, legend);
}

export function workerCard(worker, { workers, shows_usage: showsUsage }) {
  const present = worker.state !== "lost" && worker.state !== "connecting";
  const picks = sum(workers.map((each) => each.expert_picks));
  const gauges = !present ? [] : [
    worker.state in PROGRESS ? shareGauge(PROGRESS[worker.state], worker.progress) : showsUsage && shareGauge("Busy", worker.busy),
    expertsOf(worker) > 0 && !worker.portion && shareGauge("Expert load", picks && worker.expert_picks / picks, " of all picks"),
    memoryGauge(worker),
    worker.table_bytes > 0 && html("p", {}, `It also reads ${bytes(worker.table_bytes)} of the n-gram table from disk.`),
  ];
  return html("article", { class: `card worker ${worker.state}`, "aria-label": worker.address, "--colour": worker.colour },
    html("header", {},
      html("div", {},
        html("h3", {}, html("i", { class: "swatch" }), worker.address),
        html("p", {}, phrases([worker.device, ...roleOf(worker)]))),
      html("span", { class: "badge", "data-tone": TONES[worker.state] }, capital(worker.state))),
    worker.detail && html("p", { class: "cause" }, capital(worker.detail)),
    worker.state === "lost" && html("p", {}, "It comes back by itself once it runs and can be reached."),
    gauges);
}

export function workerGlance(worker) {
  const ready = worker.state === "ready";
  const share = ready ? worker.busy : worker.progress;
  return html("div", { "--colour": worker.colour },
    html("b", {}, worker.address),
    html("span", { "data-tone": !ready && TONES[worker.state] }, ready ? roleOf(worker)[0] : worker.state),
    html("span", {}, ready && "busy_seconds" in worker && `${percent(share)} busy`),
    meter([{ share }]));
}
