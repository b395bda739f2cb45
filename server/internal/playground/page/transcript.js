// Draws the conversation. app.js describes its turns and replies.

import { badge, byId, count, duration, element, initial, receipt, redraw, totalTime } from "./dom.js";

const textNodes = new WeakMap(); // of each reply

export function drawTranscript({ turns, attempt, inspected }, actions) {
  const running = attempt && !attempt.failure;
  const shown = running && attempt.replaces ? turns.slice(0, -1) : turns;
  byId("welcome").hidden = turns.length > 0;
  redraw(byId("turns"), [
    ...shown.map((turn, i) => (turn.replies ? botTurn(turn, i, inspected, !attempt && i === turns.length - 1, actions) : userTurn(turn))),
    attempt && attemptTurn(attempt, actions),
  ]);
}

/** Shows a reply's new text, and follows it unless the user has scrolled away. */
export function drawGrowth(reply) {
  keepingToEnd(() => textNodes.get(reply).replaceChildren(reply.text));
}

export function keepingToEnd(change) {
  const { scrollHeight, scrollTop, clientHeight } = byId("scroller");
  change();
  if (scrollHeight - scrollTop - clientHeight < 48) scrollToEnd();
}

export function scrollToEnd() {
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

function userTurn(turn) {
  return element("li", { class: "turn user" }, element("span", { class: "unseen" }, "You: "), element("p", { class: "text", dir: "auto" }, turn.text));
}

function fromBot(name, ...body) {
  return element("li", { class: "turn bot" },
    element("span", { class: "avatar", "aria-hidden": "true" }, initial(name)),
    element("div", { class: "body" }, element("h2", { class: "sender" }, name), ...body));
}

function replyText(reply) {
  const node = element("p", { class: "text", dir: "auto" }, reply.text);
  textNodes.set(reply, node);
  return node;
}

function attemptTurn({ name, replies, replaces, failure }, actions) {
  const cards = replies.filter((reply) => !failure || reply.text).map((reply) => element("div", { class: "reply" }, replyText(reply)));
  return fromBot(name,
    cards.length > 0 && element("div", { class: `replies ${failure ? "broken" : "running"}` }, cards),
    failure && element("div", { class: "failure" },
      element("p", {}, failure),
      element("button", { id: "retry", type: "button", class: "small", onclick: actions.retry }, "Retry"),
      !replaces && element("button", { id: "take-back", type: "button", class: "small", onclick: actions.takeBack }, "Edit my message")));
}

function botTurn(turn, index, inspected, isLast, actions) {
  const compared = turn.replies.length > 1;
  const cards = turn.replies.map((reply, side) =>
    element("div", { class: `reply ${reply === inspected ? "inspected" : ""}` },
      compared && element("p", { class: "side" }, badge(`${"AB"[side]} · ${reply.variant ?? "stopped"}`), side === turn.kept && badge("In the chat", "good")),
      replyText(reply),
      element("div", { class: "meta" },
        marks(reply, compared),
        reply.prediction && element("button", {
          id: `inspect-${index}-${side}`, type: "button", class: "quiet", "aria-pressed": String(reply === inspected), onclick: () => actions.inspect(reply),
        }, `Details: ${summary(reply.prediction)}`))));
  const canVote = compared && turn.replies.every((reply) => reply.id);
  return fromBot(turn.name,
    element("div", { class: "replies" }, cards),
    element("div", { class: "actions" },
      canVote && ballot(turn, index, actions),
      isLast && element("button", { id: "regenerate", type: "button", class: "quiet", onclick: actions.regenerate }, "Regenerate")),
    receipt(turn.feedback));
}

function marks({ prediction, variant, chosen }, compared) {
  if (!prediction) return badge("Stopped", "warn");
  return [
    variant && !compared && badge(variant),
    prediction.finish_reason === "content_filter" && badge("Fallback reply", "bad"),
    chosen !== undefined && badge("Your pick", "good"),
  ].filter(Boolean);
}

function summary({ candidates = [], output_tokens, timings }) {
  const size = candidates.length > 1 ? count(candidates.length, "candidate") : count(output_tokens, "token");
  return `${size}, ${duration(totalTime(timings))}`;
}

function ballot(turn, index, actions) {
  return [["a", "A is better"], ["tie", "Tie"], ["b", "B is better"]].map(([winner, label]) =>
    element("button", {
      id: `vote-${index}-${winner}`, type: "button", class: "small", "aria-pressed": String(turn.winner === winner), onclick: () => actions.vote(turn, winner),
    }, label));
}
