// Holds the conversation, and does what the user asks.
//
// A user's turn is {text}. A bot's is {name, replies, kept}, with two replies if variants are compared, of which the
// conversation goes on with replies[kept]. A reply has its text, the conversation that it answers and, unless it was
// stopped, the stream's last event. An attempt is a bot's turn that is under way, or that has a failure.

import { sendFeedback, streamReply, UNREACHABLE } from "./api.js";
import { connect } from "./connection.js";
import { announce, byId, initial } from "./dom.js";
import { drawInspector } from "./inspector.js";
import * as settings from "./settings.js";
import { drawGrowth, drawTranscript, keepingToEnd, scrollToEnd } from "./transcript.js";

// Having a user keeps a conversation on one variant.
const newChat = () => ({ turns: [], attempt: null, inspected: null, user: `playground-${Math.random().toString(36).slice(2)}` });

let chat = newChat();

const isRunning = () => Boolean(chat.attempt && !chat.attempt.failure);

const actions = { inspect, prefer, vote, takeBack, regenerate: () => askAgain(true), retry: () => askAgain(chat.attempt.replaces) };

function draw() {
  keepingToEnd(() => drawTranscript(chat, actions));
  drawInspector(chat.inspected, actions);
  const [shown, hidden] = isRunning() ? [byId("stop"), byId("send")] : [byId("send"), byId("stop")];
  if (document.activeElement === hidden) byId("message").focus();
  [shown.hidden, hidden.hidden] = [false, true];
}

function drawName() {
  const name = settings.botName() || "your character";
  byId("welcome-avatar").textContent = initial(settings.botName());
  byId("welcome-title").textContent = `Chat with ${name}`;
  byId("message").placeholder = `Message ${name}`;
}

/** A narrow screen shows one pane at a time. */
function showPane(name) {
  document.body.dataset.pane = name;
  for (const button of document.querySelectorAll(".panes button")) button.setAttribute("aria-pressed", button.value === name);
}

function checkSettings() {
  if (!byId("settings").checkValidity()) showPane("setup");
  return byId("settings").reportValidity();
}

/** Reports whether the message joined the conversation. */
function say(text) {
  if (text.trim() === "" || isRunning() || !checkSettings()) return false;
  chat.turns.push({ text: text.trim() });
  ask(false);
  return true;
}

function askAgain(replaces) {
  if (checkSettings()) ask(replaces);
}

function conversationOf(turns) {
  const character = settings.character();
  const history = turns.map((turn) =>
    turn.replies ? { sender: character.bot_name, message: turn.replies[turn.kept].text } : { sender: "You", message: turn.text });
  return { ...character, chat_history: history };
}

/** Asks for the bot's turn. If that replaces the last one, the last stays until there is a new one. */
async function ask(replaces) {
  const conversation = conversationOf(replaces ? chat.turns.slice(0, -1) : chat.turns);
  const variants = settings.variants();
  const replies = variants.map(() => ({ text: "", conversation }));
  const attempt = { name: conversation.bot_name, replies, replaces, controller: new AbortController() };
  chat.attempt = attempt;
  byId("message").focus();
  draw();
  scrollToEnd();
  announce(`${attempt.name} is replying.`);

  let failure;
  try {
    await Promise.all(replies.map((reply, i) => receive(reply, variants[i], attempt.controller.signal)));
  } catch (error) {
    if (!attempt.controller.signal.aborted) failure = error;
    attempt.controller.abort();
  }
  if (chat.attempt !== attempt) return; // a new chat has begun
  if (failure) fail(attempt, failure);
  else if (replies.some((reply) => !reply.prediction && !reply.text)) fail(attempt, new Error("Stopped before any text arrived."));
  else settle(attempt);
  draw();
}

async function receive(reply, variant, signal) {
  const parameters = { ...settings.parameters(), variant, user: chat.user, details: true };
  const last = await streamReply(reply.conversation, parameters, signal, (text) => {
    reply.text += text;
    drawGrowth(reply);
  });
  Object.assign(reply, last, { text: last.prediction.text });
}

function fail(attempt, error) {
  attempt.failure = error.message;
  announce(error.message);
  if ([UNREACHABLE, "NOT_READY", "UNAUTHENTICATED"].includes(error.code)) connect();
}

function settle({ name, replies, replaces }) {
  if (replaces) chat.turns.pop();
  chat.turns.push({ name, replies, kept: 0 });
  chat.attempt = null;
  chat.inspected = replies.find((reply) => reply.prediction);
  announce(replies.map((reply) => `${name}: ${reply.text}`).join("\nOr "));
}

/** Returns an unanswered message to the composer, since it may be the cause of the failure. */
function takeBack() {
  byId("message").value = [chat.turns.pop().text, byId("message").value].filter(Boolean).join("\n");
  chat.attempt = null;
  draw();
  byId("message").focus();
}

function inspect(reply) {
  chat.inspected = reply;
  draw();
  showPane("inspector");
  byId("inspector").scrollTop = 0;
  byId("inspector").focus();
}

function prefer(reply, index) {
  if (reply.chosen === index && reply.feedback?.recorded !== false) return;
  reply.chosen = index;
  reply.text = reply.prediction.candidates[index].text;
  report(reply, { id: reply.id, chosen: index });
}

function vote(turn, winner) {
  if (turn.winner === winner && turn.feedback?.recorded !== false) return;
  turn.winner = winner;
  turn.kept = winner === "b" ? 1 : 0;
  chat.inspected = turn.replies[turn.kept];
  report(turn, { winner: turn.replies[turn.kept].id, loser: turn.replies[1 - turn.kept].id, tie: winner === "tie" });
}

/** Sends a choice, and notes on the reply or turn what became of it. The choice holds in the chat either way. */
async function report(subject, choice) {
  const feedback = { text: "Sending your choice…" };
  subject.feedback = feedback;
  draw();
  try {
    await sendFeedback(choice);
    Object.assign(feedback, { recorded: true, text: "Your choice was recorded." });
  } catch (error) {
    Object.assign(feedback, { recorded: false, text: `Your choice holds in this chat, but was not recorded: ${error.message}` });
    if (error.code === "UNAUTHENTICATED") connect();
  }
  announce(feedback.text);
  draw();
}

const stop = () => chat.attempt?.controller.abort();

// Safari ends a composition before it sends the key that ended it, and marks that key with this code.
const isComposing = (event) => event.isComposing || event.keyCode === 229;

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  if (say(byId("message").value)) byId("message").value = "";
};
byId("message").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
  event.preventDefault();
  byId("composer").requestSubmit();
};
document.onkeydown = (event) => {
  if (event.key === "Escape" && !isComposing(event)) stop();
};
byId("stop").onclick = (event) => {
  if (event.detail < 2) stop(); // or it is the second half of a double click on Send
};
byId("new-chat").onclick = () => {
  stop();
  chat = newChat();
  draw();
  showPane("chat");
  byId("message").focus();
  announce("A new chat has begun.");
};
byId("bot-name").oninput = drawName;
for (const button of byId("openers").children) button.onclick = () => say(button.textContent);
for (const button of document.querySelectorAll(".panes button")) button.onclick = () => showPane(button.value);

drawName();
draw();
connect();
