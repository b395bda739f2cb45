// Builds and updates the page. Strings become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

/** Makes an element. An attribute or a child that is false, null or undefined is left out. */
export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (isPresent(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(isPresent));
  return node;
}

const isPresent = (value) => value !== false && value !== null && value !== undefined;

/** Replaces a container's children. The focus moves to the new element that has the old one's id. */
export function redraw(container, children) {
  const focused = container.contains(document.activeElement) && document.activeElement.id;
  container.replaceChildren(...children.filter(isPresent));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

/** Sets a live region's text, without making a screen reader repeat it. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export const announce = (text) => byId("announcer").replaceChildren(text);

export const badge = (text, tone = "") => element("span", { class: `badge ${tone}` }, text);

export const initial = (name) => [...name][0]?.toUpperCase() ?? "";

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export const duration = (ms) => (ms >= 1000 ? `${(ms / 1000).toFixed(2)} s` : `${ms.toFixed(ms < 10 ? 1 : 0)} ms`);

export const totalTime = (timings) => Object.values(timings).reduce((sum, ms) => sum + ms, 0);

/** Says what became of a piece of feedback. */
export const receipt = (feedback) => feedback && element("p", { class: `receipt ${feedback.recorded ? "good" : "warn"}` }, feedback.text);
