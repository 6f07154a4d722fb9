// Keeps a page up to date, and follows a log. Everything else on the site works without this script.
"use strict";

const main = document.querySelector("main");
/** The most characters of a log that are kept on the page. */
const LOG_LIMIT = 1 << 20;
let timer = 0;
/** The number of the latest request for the page. The answer to an earlier one is ignored. */
let latest = 0;

/**
 * Makes `shown` equal to `fresh` with the fewest changes, so that focus, selection and scrolling are kept.
 * @param {Node} shown
 * @param {Node} fresh
 */
function morph(shown, fresh) {
  if (!(shown instanceof Element && fresh instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...shown.attributes]) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  if (shown.hasAttribute("data-log")) return;
  /** @type {(node: Node) => string} */
  const identity = (node) => `${node.nodeName}#${node instanceof Element ? node.id : ""}`;
  const wanted = new Set([...fresh.childNodes].map(identity));
  for (const child of [...shown.childNodes]) if (!wanted.has(identity(child))) child.remove();
  let next = shown.firstChild;
  for (const child of [...fresh.childNodes]) {
    if (next && identity(next) === identity(child)) {
      morph(next, child);
      next = next.nextSibling;
    } else {
      shown.insertBefore(child, next);
    }
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

async function refresh() {
  clearTimeout(timer);
  const [turn, began] = [++latest, performance.now()];
  if (!main || document.hidden) return;
  const answer = await fetch(location.href).catch(() => null);
  const text = await answer?.text().catch(() => null);
  if (turn !== latest) return;
  // The session has ended, or the run has expired.
  if (answer && answer.status >= 400 && answer.status < 500) return location.reload();
  const fresh = answer?.ok && text ? new DOMParser().parseFromString(text, "text/html").querySelector("main") : null;
  document.getElementById("offline")?.toggleAttribute("hidden", fresh !== null);
  if (fresh) morph(main, fresh);
  followLogs();
  // A page that takes long to make is asked for less often.
  if (main.hasAttribute("data-live")) timer = setTimeout(refresh, Math.max(1000, 5 * (performance.now() - began)));
}

const followed = new WeakSet();

function followLogs() {
  for (const log of document.querySelectorAll("[data-log]")) {
    if (!followed.has(log)) follow(log).catch(() => followed.delete(log));
    followed.add(log);
  }
}

/** @param {Element} log */
async function follow(log) {
  const answer = await fetch(log.getAttribute("data-log") ?? "");
  if (!answer.ok || !answer.body) throw new Error(answer.statusText);
  const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
  let kept = 0;
  log.replaceChildren();
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    if (!log.isConnected) return reader.cancel();
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
    log.append(piece.value.replaceAll(/\x1b\[[0-9;]*[A-Za-z]/g, ""));
    kept += log.lastChild?.nodeValue?.length ?? 0;
    while (kept > LOG_LIMIT && log.firstChild !== log.lastChild) {
      kept -= log.firstChild?.nodeValue?.length ?? 0;
      log.firstChild?.remove();
    }
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }
}

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.id === "ahead")) return;
  clearTimeout(timer);
  latest++;
  timer = setTimeout(() => {
    history.replaceState(null, "", target.value === "0" ? location.pathname : `?ahead=${target.value}`);
    refresh();
  }, 40);
});

document.addEventListener("submit", (event) => {
  const question = event.target instanceof HTMLElement && event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("visibilitychange", () => main?.hasAttribute("data-live") && refresh());
if (main?.hasAttribute("data-live")) timer = setTimeout(refresh, 1000);
followLogs();
