// The picture of the plan: a column for each layer, in the colour of the worker that holds it.
import { html, svg } from "./dom.js";
import { capital, count, layerRange } from "./format.js";

const SHADES = 6;

// Runs of layers with the same holders: an owner, the partners of a tensor split, or none.
function stagesOf({ layers, workers }) {
  const stages = [];
  for (let layer = 0; layer < layers; layer += 1) {
    const holders = workers.filter((worker) => worker.first_layer <= layer && layer < worker.end_layer);
    if (stages.length === 0 || stages.at(-1).holders[0] !== holders[0]) stages.push({ holders, first: layer });
    stages.at(-1).end = layer + 1;
  }
  return stages;
}

// Where a worker's part of each of its experts in a layer begins and ends, from 0 to 1. Two stages
// that divide a layer's rows get half each.
function partOfExpert(worker, layer, workers) {
  const { portion } = worker;
  const divides = (each) => each.end_layer === layer && Object.values(each.end_division).some(Boolean);
  if (workers.some(divides)) return divides(worker) ? [0, 0.5] : [0.5, 1];
  if (!portion) return [0, 1];
  const whole = Math.max(...workers.map((each) => each.portion?.expert.end ?? 0));
  return [portion.expert.first / whole, portion.expert.end / whole];
}

// A row for each expert. A layer's most picked expert has the full colour.
function expertMap({ layers, workers, experts_per_layer: rows, expert_picks: picks }) {
  const most = picks.map((counts) => Math.max(...counts));
  const height = rows <= 32 ? 0.85 : 1;
  const paths = workers.flatMap((worker) => {
    const cells = Array(SHADES).fill("");
    for (const [layer, experts] of Object.entries(worker.experts)) {
      const [left, right] = partOfExpert(worker, +layer, workers);
      for (const expert of experts) {
        const load = most[layer] > 0 ? picks[layer][expert] / most[layer] : 0;
        cells[Math.ceil(load * (SHADES - 1))] += `M${+layer + left} ${expert}h${right - left}v${height}h${left - right}z`;
      }
    }
    return cells.map((d, shade) =>
      d && svg("path", { d, opacity: 0.16 + (0.84 * shade) / (SHADES - 1), "--colour": worker.colour }));
  });
  return svg("svg", {
    class: "experts",
    viewBox: `0 0 ${layers} ${rows}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": "Each layer’s experts, by worker and load",
    "--rows": rows,
    "--layers": layers,
  }, paths);
}

export function placement(cluster) {
  if (cluster.layers === 0) return [html("p", {}, "The model is not loaded.")];
  const stages = stagesOf(cluster);
  // Before the first plan, it is no fault that layers have no worker.
  const tone = (holders) => holders.length === 0 && cluster.epoch > 0 && "bad";
  const labels = stages.map(({ holders, first, end }) =>
    html("div", { "--layers": end - first, "data-tone": tone(holders) },
      html("b", {}, holders.map((worker) => worker.address).join(" + ") || "No worker"),
      html("span", {}, capital(layerRange(first, end)))));
  const cells = stages.flatMap(({ holders, first, end }) => Array.from({ length: end - first }, (_, index) =>
    html("div", { class: holders.length === 0 && "vacant", title: `Layer ${first + index}`, "data-tone": tone(holders) },
      holders.map(({ colour, portion }) =>
        html("i", { "--colour": colour, "--part": portion ? portion.tokens.end - portion.tokens.first : 1 })))));
  const picture = [html("div", { class: "stages" }, labels), html("div", { class: "layers", "aria-hidden": "true" }, cells)];
  if (cluster.experts_per_layer === 0 || !cluster.shows_usage) return picture;
  const caption = `Under each layer are its ${count(cluster.experts_per_layer)} experts, in the colour of ` +
    "the worker that holds them. The stronger the colour, the more often the router has picked one.";
  return [...picture, expertMap(cluster), html("p", {}, caption)];
}
