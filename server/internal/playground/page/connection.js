// Finds out what the server serves, asks for a key if it wants one, and waits for it if it is away.

import { fetchCard, setKey } from "./api.js";
import { byId, setText } from "./dom.js";
import { offerVariants } from "./settings.js";

const RETRY_MS = 2000;

let timer;
let checks = 0;
let keyGiven = false;

export async function connect() {
  clearTimeout(timer);
  const check = ++checks;
  const outcome = await fetchCard().catch((failure) => failure);
  if (check !== checks) return; // a later one has overtaken it
  if (outcome instanceof Error) showFailure(outcome);
  else showCard(outcome);
}

function showCard(card) {
  const notice = card.labels
    ? `${card.name} is a classifier: it scores text, and can’t chat. To try it here, make it the reward model of a server that generates.`
    : "";
  show("ready", [card.name, card.profile !== "none" && card.profile, card.device].filter(Boolean).join(" · "), notice);
  offerVariants(card.variants?.map((variant) => variant.name) ?? []);
  document.body.classList.toggle("classifier", Boolean(card.labels));
  if (!byId("key-form").hidden) {
    byId("key-form").hidden = true;
    byId("key").value = "";
    byId("message").focus();
  }
}

function showFailure(failure) {
  if (failure.code === "UNAUTHENTICATED") return askForKey();
  if (failure.code === "NOT_READY") show("waiting", "Not ready", `Waiting for the server: ${failure.message}`);
  else show("away", "Not connected", `${failure.message} Trying again…`);
  timer = setTimeout(connect, RETRY_MS);
}

function askForKey() {
  show("waiting", "Key needed", "");
  byId("key-form").hidden = false;
  byId("key-error").textContent = keyGiven ? "The API key is wrong. Check it, and try again." : "";
  byId("key").setAttribute("aria-invalid", keyGiven);
  byId("key").focus();
  byId("key").select();
}

function show(state, summary, notice) {
  byId("model").dataset.state = state;
  setText(byId("model"), summary);
  setText(byId("notice"), notice);
}

byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  keyGiven = true;
  byId("key-error").textContent = "";
  connect();
};
