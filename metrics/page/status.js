"use strict";

const byId = (id) => document.getElementById(id);

// After this many milliseconds without an answer, the page says that it has none.
const patience = 3000;

// Changing only what differs keeps focus, links under the pointer and animations.
function morph(shown, next) {
  if (shown.nodeName !== next.nodeName || shown.childNodes.length !== next.childNodes.length) {
    shown.replaceWith(next);
  } else if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== next.nodeValue) shown.nodeValue = next.nodeValue;
  } else {
    for (const name of shown.getAttributeNames()) {
      if (!next.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of next.attributes) {
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
    [...next.childNodes].forEach((child, i) => morph(shown.childNodes[i], child));
  }
}

// showBanner says why the page is not current. With no text, it says that it is.
function showBanner(text, status) {
  const banner = byId("banner");
  banner.hidden = !text;
  banner.className = status;
  if (banner.textContent !== text) banner.textContent = text;
  // The colours of a status that is no longer known to hold are taken away.
  document.body.classList.toggle("outdated", !banner.hidden && status !== byId("caches").dataset.status);
}

// latest is the service's last answer. The page shows an older one while it holds still.
let latest;

// whyStill says why the page holds still, if it does.
function whyStill() {
  if (byId("pause").checked) return "Paused.";
  return getSelection().isCollapsed ? "" : "Paused while text is selected.";
}

// draw brings the page up to the last answer, unless it holds still. It returns what that answer said.
function draw() {
  const said = { ...(latest ?? document).getElementById("caches").dataset };
  if (latest && !whyStill()) {
    // morph moves nodes out of what it is given.
    for (const id of ["origin", "caches"]) morph(byId(id), latest.getElementById(id).cloneNode(true));
  }
  return said;
}

// showLost is for a status that is no longer known.
function showLost(title, reason, kind) {
  const { status, summary, process, time } = draw();
  const shown = byId("caches").dataset.time;
  const older = shown === time ? "" : ` The page is paused at ${shown}.`;
  document.title = `${title} · ${process}`;
  showBanner(`${reason} At ${time} it was ${status}. ${summary}${older}`, kind);
}

const showNoAnswer = () => showLost("no answer", "The service is not answering.", "lost");

// A page that is paused or being copied from holds still, but its title and banner do not.
function show(next) {
  latest = next;
  document.title = next.title;
  const { status, summary } = draw();
  const still = whyStill();
  showBanner(still && `${still} Now ${status}. ${summary}`, status);
}

async function fetchPage() {
  // fetch refuses an address with a password in it, which location.href may be.
  const response = await fetch(location.origin + location.pathname + location.search, {
    headers: { Accept: "text/html" },
    signal: AbortSignal.timeout(2 * patience),
  });
  const next = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || !next.getElementById("caches")) throw new Error(`not the status page (${response.status})`);
  return next;
}

// A hidden tab polls too, since its title is all that can be seen of it.
async function poll() {
  const overdue = setTimeout(showNoAnswer, patience);
  await fetchPage().then(show).catch(showNoAnswer);
  clearTimeout(overdue);
  setTimeout(poll, 1000);
}

// This script comes before the keys in the page, so that they are never painted unmasked.
function rememberMask() {
  const mask = byId("mask");
  const name = "tiercache.hideKeys";
  try {
    mask.checked = localStorage.getItem(name) === "true";
    mask.addEventListener("change", () => localStorage.setItem(name, mask.checked));
  } catch {
    // The browser denies storage, so the box lasts only until the page is loaded again.
  }
}

// A browser may stop the timers of a tab that has been hidden for long.
document.addEventListener("freeze", () => showLost("not watching", "The browser put this tab to sleep.", "asleep"));

if (byId("mask")) rememberMask();
setTimeout(poll, 1000);
