// The menu of a server's models. What it shows is what the chat asks and the cluster view draws.
import { byId, html, update } from "./dom.js";
import { Store } from "./store.js";

const menu = byId("models");
const saved = new Store("localStorage", "model", (data) => typeof data === "string");

// Empty if the server has only one, which needs no name.
export const chosenModel = () => (menu.hidden ? "" : menu.value);

export const aboutChosenModel = (path) =>
  (chosenModel() ? `${path}?model=${encodeURIComponent(chosenModel())}` : path);

// For a server that has lost that model. The next report brings the choice back if it can.
export function dropChoice() {
  menu.hidden = true;
}

export function startModels(onChoice) {
  menu.addEventListener("change", () => {
    saved.write("chosen", menu.value);
    onChoice();
  });
}

export function showModels({ model, models }) {
  const wanted = [chosenModel(), saved.read("chosen"), model];
  const label = ({ id, purpose, status }) => [id, purpose !== "text" && purpose, status].filter(Boolean).join(" · ");
  update(menu, models.map((each) => html("option", { value: each.id }, label(each))));
  const name = wanted.find((each) => models.some(({ id }) => id === each));
  if (menu.value !== name) menu.value = name;
  menu.hidden = models.length < 2;
  byId("model").textContent = menu.hidden ? model : "";
}
