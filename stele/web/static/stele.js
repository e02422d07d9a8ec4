// The pages work without this. It keeps them current, and sends forms without leaving the page.
const main = document.querySelector("main");
const notice = document.getElementById("notice");
const stale = document.getElementById("stale");
let turn = 0; // so that a slow refresh cannot undo what a later one showed
let fading;

function say(text, failed = false) {
  notice.textContent = text;
  notice.className = failed ? "err" : "";
  clearTimeout(fading);
  if (!failed) fading = setTimeout(() => (notice.textContent = ""), 5000);
}

// A form's key is its verb, so that a focused Pause never turns into Retry.
const keyOf = (node) => node.getAttribute?.("id") ?? node.getAttribute?.("action")?.split("?")[0] ?? "";

// Change `old` into `next` in place, which keeps focus, scroll, selection and open rows.
function morph(old, next) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  if (old.matches("input, textarea, select")) return; // they hold what the user typed
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && name !== "aria-busy" && !next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // Remove first: a node that stays is then never moved, which would take its focus away.
  const keys = new Set([...next.children].map(keyOf));
  for (const child of [...old.children]) if (keyOf(child) && !keys.has(keyOf(child))) child.remove();
  let at = old.firstChild;
  for (const wanted of [...next.childNodes]) {
    let match = at;
    const fits = (node) => node.nodeName === wanted.nodeName && keyOf(node) === keyOf(wanted);
    if (wanted.nodeType === Node.ELEMENT_NODE) while (match && !fits(match)) match = match.nextSibling;
    if (!match || !fits(match)) {
      old.insertBefore(wanted, at);
      continue;
    }
    while (at !== match) at = drop(at);
    morph(match, wanted);
    at = match.nextSibling;
  }
  while (at) at = drop(at);
}

function drop(node) {
  const following = node.nextSibling;
  node.remove();
  return following;
}

async function load(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer.");
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.ok) return { page, url: new URL(response.url) };
  throw new Error(page.getElementById("problem")?.textContent ?? `The answer was ${response.status}.`);
}

async function refresh() {
  const mine = ++turn;
  try {
    const { page } = await load(location.href);
    if (mine === turn) morph(main, page.querySelector("main"));
    stale.textContent = "";
  } catch (error) {
    stale.textContent = `This page is out of date. ${error.message}`;
  }
}

async function keepCurrent() {
  for (let took = 0; main.dataset.live; ) {
    // A page that is costly to draw is asked for less often.
    await new Promise((wake) => setTimeout(wake, Math.max(1000 * main.dataset.live, 5 * took)));
    const began = performance.now();
    if (!document.hidden) await refresh();
    took = Math.min(performance.now() - began, 5000);
  }
}

async function send(form) {
  const body = new URLSearchParams(new FormData(form));
  const { page, url } = await load(form.getAttribute("action"), { method: "POST", body });
  const place = (it) => [it.pathname, it.searchParams.get("id")].join();
  if (place(url) !== place(new URL(location))) return location.assign(url);
  await refresh();
  say(page.getElementById("notice").textContent);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post" || "plain" in form.dataset) return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.ariaBusy = "true";
  await send(form).catch((error) => say(error.message, true));
  form.ariaBusy = null;
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") say("");
  if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.querySelector(".find input")?.focus();
  }
});

notice.addEventListener("click", () => getSelection().isCollapsed && say(""));

const here = new URL(location);
if (here.searchParams.has("done")) {
  here.searchParams.delete("done");
  history.replaceState(null, "", here);
  say(notice.textContent);
}
keepCurrent();
