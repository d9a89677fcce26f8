// Starts the views, switches between them, and keeps them told of the cluster.
import { get } from "./api.js";
import { icon } from "./buttons.js";
import { startChat } from "./chat.js";
import { drawCluster } from "./cluster.js";
import { byId, update } from "./dom.js";
import { showFailure, showHealth } from "./health.js";
import { aboutChosenModel, chosenModel, dropChoice, showModels, startModels } from "./models.js";
import { Monitor } from "./monitor.js";
import { showDefaults, startSettings } from "./settings.js";
import { workerGlance } from "./workers.js";

const POLL_MS = 1000;

let monitor = new Monitor();
let cluster = null;
let knowsDefaults = false;
let refused = false; // asking again with the same key would only fill the server's log

function draw() {
  const view = location.hash === "#cluster" ? "cluster" : "chat";
  document.body.dataset.view = view;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
    byId(`${link.hash.slice(1)}-view`).hidden = !link.ariaCurrent;
  }
  if (!cluster) return;
  if (view === "cluster") drawCluster(cluster);
  else update(byId("glance"), cluster.workers.map(workerGlance));
}

async function look() {
  let report;
  try {
    report = await get(aboutChosenModel("cluster"));
  } catch (error) {
    if (error.status === 404) dropChoice();
    refused = error.status === 401;
    knowsDefaults = false;
    document.body.classList.add("stale");
    return showFailure(error);
  }
  showModels(report);
  if (chosenModel() && chosenModel() !== report.model) return look();
  if (cluster && cluster.model !== report.model) [monitor, knowsDefaults] = [new Monitor(), false];
  cluster = monitor.take(report, performance.now() / 1000);
  document.body.classList.remove("stale");
  showHealth(cluster);
  draw();
  if (knowsDefaults || !cluster.accepting) return;
  const props = await get(aboutChosenModel("props")).catch(() => null);
  if (props) showDefaults(props.default_generation_settings.params);
  knowsDefaults = Boolean(props);
}

async function poll() {
  try {
    if (!refused && !document.hidden) await look();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

for (const button of document.querySelectorAll("[data-icon]")) button.prepend(icon(button.dataset.icon));
startSettings(() => (refused = false));
startModels(look);
addEventListener("hashchange", draw);
draw();
startChat();
poll();
