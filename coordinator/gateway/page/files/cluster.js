// The cluster view, drawn from what the Monitor returns.
import { byId, html, phrases, update } from "./dom.js";
import { count, percent, plural, rate } from "./format.js";
import { placement } from "./placement.js";
import { plot, roundUp } from "./plot.js";
import { workerCard } from "./workers.js";

const figure = (name, value, rest, tone) =>
  html("div", {}, html("dt", {}, name), html("dd", { "data-tone": tone }, value, html("small", {}, ` ${rest}`)));

function figures(cluster) {
  const inState = (...states) => cluster.workers.filter((worker) => states.includes(worker.state)).length;
  return [
    figure("Workers", count(inState("ready", "spare", "slow")), `of ${cluster.workers.length} up`, inState("lost") > 0 && "bad"),
    cluster.shows_usage && figure("Generating", rate(cluster.rates.generated), "tokens/s"),
    figure("Requests", count(cluster.running_requests), `running, ${count(cluster.waiting_requests)} waiting`),
    cluster.shows_usage
      ? figure("Context in use", count(cluster.used_context_tokens), `of ${count(cluster.context_tokens)}`)
      : figure("Context", count(cluster.context_tokens), "tokens"),
  ].filter(Boolean);
}

function tokenPlot(title, kind, { history, rates }) {
  const top = roundUp(Math.max(...history.map((point) => point[kind])));
  const series = [{ colour: "var(--quiet)", of: (point) => point[kind] }];
  return plot({ title, figure: `${rate(rates[kind])} tokens/s`, history, series, top, topLabel: count(top) });
}

function busyPlot({ history, workers }) {
  const series = workers.map(({ address, colour }) => ({ colour, of: (point) => point.busy.get(address) ?? 0 }));
  const busiest = percent(Math.max(0, ...workers.map((worker) => worker.busy)));
  return plot({ title: "Busy share", figure: `busiest ${busiest}`, history, series, top: 1, topLabel: "100%" });
}

export function drawCluster(cluster) {
  const plan = [cluster.model, cluster.split && `split by ${cluster.split}`,
    cluster.recoveries > 0 && `recovered ${plural(cluster.recoveries, "time")}`];
  byId("split").replaceChildren(...phrases(plan));
  update(byId("figures"), figures(cluster));
  update(byId("placement"), placement(cluster));
  update(byId("workers"), cluster.workers.map((worker) => workerCard(worker, cluster)));
  update(byId("plots"), cluster.shows_usage
    ? [tokenPlot("Generation", "generated", cluster), tokenPlot("Prompts", "prompt", cluster), busyPlot(cluster)]
    : [html("p", {}, "This server has several keys, and shows its usage only to a --monitor-key.")]);
}
