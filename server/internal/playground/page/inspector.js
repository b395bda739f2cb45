// Draws what the server said of one reply: its candidates, times, tokens and prompt.

import { badge, byId, count, duration, element, receipt, redraw, totalTime } from "./dom.js";

export function drawInspector(reply, actions) {
  redraw(byId("inspector"), reply ? [candidates(reply, actions), times(reply.prediction), input(reply), identity(reply)] : [placeholder()]);
}

function placeholder() {
  return element("div", { class: "placeholder" },
    element("div", { class: "sketch", "aria-hidden": "true" }, [1, 0.7, 0.4].map((share) => meter(share))),
    element("h2", {}, "No details yet"),
    element("p", {}, "A finished reply’s candidates, rewards, times and prompt appear here."));
}

function section(id, title, aside, ...body) {
  return element("section", { id }, element("header", {}, element("h2", {}, title), element("span", {}, aside)), ...body);
}

const note = (text, tone = "") => element("p", { class: `note ${tone}` }, text);

function candidates(reply, actions) {
  const list = reply.prediction.candidates ?? [];
  const order = list.some((c) => c.reward !== undefined) ? "best reward first" : "likeliest first";
  return section("candidates", "Candidates", list.length > 1 ? `${list.length}, ${order}` : "",
    caveats(reply.prediction, list),
    element("ol", { class: "candidates" }, list.map((_, i) => candidate(reply, list, i, actions))));
}

function caveats({ finish_reason, skipped_rewards }, list) {
  return [
    finish_reason === "content_filter" && note("Every candidate was vetoed, so the server gave its fallback reply.", "bad"),
    skipped_rewards && note(`Ranked without ${skipped_rewards.join(", ")}: an optional scorer that fails is skipped.`, "warn"),
    list.some((c) => c.partly_read) && note("A scorer could not read all of a partly read candidate. It ranks below the others, or is vetoed.", "warn"),
    list.length === 1 && note("One reply was sampled. Raise “Best of” to rank several."),
  ];
}

function candidate(reply, list, index, actions) {
  const c = list[index];
  const isReply = !c.vetoed && index === (reply.chosen ?? 0);
  const canPrefer = !c.vetoed && list.filter((other) => !other.vetoed).length > 1;
  const preferred = index === reply.chosen && reply.feedback?.recorded === true;
  return element("li", { class: `candidate ${isReply ? "kept" : ""} ${c.vetoed ? "vetoed" : ""}` },
    element("header", {},
      element("span", { class: "rank" }, index + 1),
      isReply && badge("The reply", "good"),
      c.vetoed && badge("Vetoed", "bad"),
      c.partly_read && badge("Partly read", "warn"),
      c.finish_reason === "length" && badge("Hit the limit"),
      element("span", { class: "hint" }, count(c.output_tokens, "token")),
      canPrefer && element("button", {
        id: `prefer-${index}`, type: "button", class: "small", "aria-pressed": String(preferred),
        "aria-label": `Prefer candidate ${index + 1}`, onclick: () => actions.prefer(reply, index),
      }, preferred ? "Preferred" : "Prefer")),
    c.vetoed && !c.text ? element("p", { class: "hint" }, "Only an admin key is shown vetoed text.") : element("p", { class: "text", dir: "auto" }, c.text),
    scores(c, list),
    index === reply.chosen && receipt(reply.feedback));
}

function scores(c, list) {
  const names = Object.keys(c.rewards ?? {});
  const total = (label) => score(label, c.reward, list.map((other) => other.reward), "total");
  const part = (name) => score(name, c.rewards[name], list.map((other) => other.rewards?.[name]));
  const isAlone = names.length === 1 && list.every((other) => other.reward !== undefined && other.reward === other.rewards?.[names[0]]);
  const rows = isAlone ? [total(`Total (${names[0]})`)] : [c.reward !== undefined && total("Total"), ...names.map(part)];
  return names.length > 0 && element("dl", { class: "scores" }, rows);
}

function score(name, value, rivals, kind = "") {
  return element("div", { class: kind },
    element("dt", {}, name),
    element("dd", { title: value }, meter(shareOf(value, rivals.filter(Number.isFinite))), value.toFixed(3)));
}

/** Probabilities are drawn from 0 to 1. Other scores have no scale, so they are drawn between the worst and the best. */
function shareOf(value, values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  if (least >= 0 && most <= 1) return value;
  return least === most ? 1 : 0.1 + (0.9 * (value - least)) / (most - least);
}

function meter(share) {
  const fill = element("span", {});
  fill.style.width = `${100 * share}%`;
  return element("span", { class: "meter", "aria-hidden": "true" }, fill);
}

/** A bar that is divided among parts, each [label, amount], and its legend. */
function breakdown(parts, format) {
  const total = parts.reduce((sum, [, amount]) => sum + amount, 0);
  const segments = parts.filter(([, amount]) => amount > 0).map(([label, amount]) => {
    const segment = element("span", { "data-part": label });
    segment.style.width = `${(100 * amount) / total}%`;
    return segment;
  });
  const legend = parts.map(([label, amount]) => element("div", { "data-part": label }, element("dt", {}, label), element("dd", {}, format(amount))));
  return [element("div", { class: "stack", "aria-hidden": "true" }, segments), element("dl", { class: "legend" }, legend)];
}

function times({ timings }) {
  const phases = [["Queue", timings.queue_ms], ["Prefill", timings.prefill_ms], ["Decode", timings.decode_ms], ["Ranking", timings.scoring_ms]];
  return section("times", "Time", duration(totalTime(timings)), breakdown(phases.filter(([, ms]) => ms !== undefined), duration));
}

function input({ prediction, conversation }) {
  const { input_tokens: read, cached_tokens: cached, truncated_tokens: cut, model_input: prompt } = prediction;
  return section("input", "Prompt", `${count(read, "token")}, ${Math.round((100 * cached) / read)}% cached`,
    breakdown([["Cached", cached], ["Computed", read - cached], ["Cut", cut]], (tokens) => tokens.toLocaleString("en")),
    element("pre", {}, prompt),
    cut > 0 && element("div", { class: "cut" },
      note(`${count(cut, "token")} did not fit the input limit. Left out, wholly or in part:`, "warn"),
      element("ul", {}, missingFrom(prompt, conversation).map(([label, text]) => element("li", {}, element("b", {}, `${label}: `), text)))));
}

/** The server only counts what it cuts, so this looks in the prompt for each part. History is cut from its oldest end. */
function missingFrom(prompt, { memory, prompt: scenario, chat_history: history }) {
  const squeeze = (text) => text.replace(/\s+/g, ""); // the formatter may join lines, or add a space
  let rest = squeeze(prompt);
  const missing = [["Persona", memory], ["Scenario", scenario]].filter(([, text]) => {
    const whole = rest.includes(squeeze(text));
    rest = withoutStartOf(squeeze(text), rest);
    return !whole;
  });
  const lastCut = history.findLastIndex(({ message }) => {
    const start = rest.lastIndexOf(squeeze(message));
    rest = rest.slice(0, start);
    return start < 0;
  });
  return [...missing, ...history.slice(0, lastCut + 1).map(({ sender, message }) => [sender, message])];
}

/** Removes from a prompt what it has of a text's start, in which a short message might be found by chance. */
function withoutStartOf(text, prompt) {
  const start = prompt.indexOf(text.slice(0, 12));
  if (start < 0) return prompt;
  let kept = 0;
  while (kept < text.length && prompt[start + kept] === text[kept]) kept++;
  return prompt.slice(0, start) + prompt.slice(start + kept);
}

function identity({ id, variant, version, prediction }) {
  const facts = [["Seed", prediction.seed], ["Variant", variant], ["Version", version], ["Finish", prediction.finish_reason], ["ID", id]];
  return section("identity", "Reply", "", element("dl", { class: "facts" },
    facts.filter(([, value]) => value !== undefined).map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)))));
}
