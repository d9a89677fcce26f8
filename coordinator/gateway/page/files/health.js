// What every view says of the cluster: the badge in the bar, and a notice if something is wrong.
import { byId } from "./dom.js";
import { capital } from "./format.js";
import { notify, withdraw } from "./notices.js";
import { apiKey, askForKey } from "./settings.js";

function show(label, tone, problem, action) {
  const badge = byId("health");
  if (badge.textContent !== label) badge.textContent = label;
  badge.dataset.tone = tone;
  if (problem) notify("health", capital(problem), { tone, action, lasting: true });
  else withdraw("health");
}

export function showHealth({ status, ready, accepting, recovering, detail, epoch, workers }) {
  const lost = workers.filter((worker) => worker.state === "lost").map((worker) => worker.address);
  if (status === "unloaded") show("Not loaded", "good");
  else if (status === "loading" && epoch > 0) show("Loading", "warn", detail);
  else if (!accepting) show(epoch > 0 ? "Down" : "Starting", epoch > 0 ? "bad" : "warn", detail);
  else if (recovering || !ready) show("Recovering", "bad", `requests wait while the cluster recovers: ${detail}`);
  else if (detail) show("Degraded", "warn", detail);
  else if (lost.length > 0) show("Degraded", "bad", `Lost ${lost.join(", ")}. The other workers hold the whole model.`);
  else show("Ready", "good");
}

export function showFailure(error) {
  if (error.status !== 401) return show("Offline", "bad", error.message);
  const problem = apiKey() ? "The server does not accept this API key." : "This server needs an API key.";
  show("Locked", "warn", problem, { label: "Enter the key", run: askForKey });
}
