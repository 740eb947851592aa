// Forms call the API, and a reply streams in as plain text until the server renders it.
const root = document.body.dataset.root;
const problem = document.querySelector("#problem");

function localise() {
  const style = { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" };
  for (const time of document.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], style);
  }
}

function add(parent, tag, className, textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}

async function send(method, url, body) {
  const headers = body ? { "Content-Type": "application/json" } : {};
  const response = await fetch(root + url, { method, headers, body });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null);  // a proxy's is not JSON
  throw new Error(refusal?.error?.message ?? `The server answered ${response.status}.`);
}

// JSON goes on as it was typed, since parsing it here would round long numbers.
function asJson(text) {
  try {
    JSON.parse(text);
    return text;
  } catch {
    return JSON.stringify(text);
  }
}

// The server keeps an argument that is left out, which is not what a person who deletes it means.
function changedArguments({ value, defaultValue }) {
  const [before, after] = [defaultValue, asJson(value)].map((text) => JSON.parse(text));
  if (!value.trim().startsWith("{") || typeof after !== "object") throw new Error("The arguments must be a JSON object.");
  const gone = Object.keys(before).find((name) => !Object.hasOwn(after, name));
  if (gone) throw new Error(`"${gone}" cannot be left out. Give it another value, or deny.`);
  return value;
}

function follow(reply) {
  const id = encodeURIComponent(reply.dataset.follow);
  const source = new EventSource(`${root}/v1/runs/${id}/events`);
  const live = reply.querySelector(".live");
  const calls = reply.querySelector(".calls");
  const on = (name, handle) => source.addEventListener(name, (e) => handle(JSON.parse(e.data)));
  calls.replaceChildren();
  on("TextDelta", (event) => {
    live.append(event.text);
    reply.scrollIntoView({ block: "nearest" });
  });
  for (const name of ["ReplyDiscarded", "AnswerRejected"]) on(name, () => live.replaceChildren());
  on("ToolStarted", (event) => {
    live.replaceChildren();
    if (!event.scope) add(calls, "code", "", event.name);
  });
  source.onerror = async function render() {  // the stream has ended, or broken
    source.close();
    const response = await fetch(`${root}/runs/${id}/reply`).catch(() => null);
    if (!response || response.status >= 429) return setTimeout(render, 2000);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector(".reply");
    if (!fresh) return location.reload();
    reply.replaceWith(fresh);
    fresh.scrollIntoView({ block: "nearest" });
    if (fresh.dataset.follow) setTimeout(follow, 1000, fresh);
  };
}

const actions = {
  erase: (url) => send("DELETE", url),
  cancel: (url) => send("POST", url),
  resume: (url) => send("POST", url, '{"mode": "background"}'),
  feedback: (url, fields, score) =>
    send("PUT", url, JSON.stringify({ score: Number(score), comment: fields.comment.value })),
  answer(url, fields, decision, form) {
    const [text, edited] = [fields.value.value, fields.arguments];
    let value = text && decision !== "approve" ? JSON.stringify(text) : "null";
    if (decision === "resolve" && !text) throw new Error("Write the answer or the result first.");
    if (decision === "resolve" && form.dataset.kind !== "question") value = asJson(text);
    if (decision === "approve" && edited && edited.value !== edited.defaultValue) {
      value = changedArguments(edited);
    }
    return send("POST", url, `{"mode": "background", "decision": "${decision}", "value": ${value}}`);
  },
  async say(url, { prompt, agent, user, conversation }) {
    const body = { mode: "background", user: user.value || null };
    for (const field of [prompt, agent, conversation]) body[field.name] = field.value;
    const run = await (await send("POST", url, JSON.stringify(body))).json();
    history.replaceState(null, "", `?conversation=${encodeURIComponent(conversation.value)}`);
    const turns = document.querySelector("#turns");
    add(turns, "p", "prompt", prompt.value);
    const reply = add(turns, "article", "reply");
    for (const part of ["calls", "live"]) add(reply, "div", part);
    reply.dataset.follow = run.id;
    prompt.value = "";
    follow(reply);
  },
};

document.addEventListener("submit", async (event) => {
  const [form, button] = [event.target, event.submitter];
  const { action, url, confirm: question } = { ...form.dataset, ...button?.dataset };
  if (!action) return;
  event.preventDefault();
  if (form.ariaBusy || (question && !confirm(question))) return;
  [form.ariaBusy, problem.hidden] = ["true", true];
  try {
    if (await actions[action](url, form.elements, button?.value, form)) location.reload();
  } catch (error) {
    [problem.textContent, problem.hidden] = [error.message, false];
  }
  form.ariaBusy = null;
});

document.querySelector("#composer textarea")?.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});
problem.addEventListener("click", () => (problem.hidden = true));
document.querySelectorAll("[data-follow]").forEach(follow);
document.querySelector("#turns > :last-child")?.scrollIntoView({ block: "nearest" });
localise();
