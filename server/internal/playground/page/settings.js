// Reads the form of the character and the parameters.

import { byId } from "./dom.js";

export const botName = () => byId("bot-name").value.trim();

/** The fields of a conversation, other than its history. */
export const character = () => ({ bot_name: botName(), memory: byId("persona").value, prompt: byId("scenario").value });

/** The parameters that are set. The server has defaults for the others. */
export function parameters() {
  const given = [...byId("parameters").querySelectorAll("[name]")].filter((input) => input.value !== "");
  const numbers = Object.fromEntries(given.map((input) => [input.name, input.valueAsNumber]));
  return byId("one-line").checked ? { ...numbers, stopping_words: ["\n"] } : numbers;
}

/** The variant of each reply to ask for: one, or two to compare. Undefined leaves the choice to the server. */
export function variants() {
  const [variant, rival] = [byId("variant").value, byId("rival").value];
  return rival ? [variant || undefined, rival] : [variant || undefined];
}

export function offerVariants(names) {
  byId("variants").hidden = names.length === 0;
  offer(byId("variant"), "Server’s pick", names);
  offer(byId("rival"), "None", names);
}

function offer(select, unset, names) {
  const chosen = select.value;
  select.replaceChildren(new Option(unset, ""), ...names.map((name) => new Option(name, name, false, name === chosen)));
}
