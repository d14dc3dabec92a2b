// Holds the page's state, draws it, and takes the visitor's input.

import { follow, Polls, setToken, token } from "./agent.js";
import { Catalog, matching, tally, total } from "./catalog.js";
import { cluster, syncOf } from "./cluster.js";
import { detail } from "./detail.js";
import { byID, h, patch } from "./dom.js";
import { keys } from "./keys.js";
import { drawList, list, reveal, rowsInView } from "./list.js";
import { completed, omittedInstance } from "./omitted.js";
import { counted } from "./parts.js";
import { here, linkTo, tabs } from "./place.js";

const search = byID("search", HTMLInputElement), details = byID("detail", HTMLElement);
const dialog = byID("token-dialog", HTMLDialogElement), secret = byID("token", HTMLInputElement);

let catalog = new Catalog(), polls = new Polls(drawSoon), following = new AbortController();
let place = here();
/** Why the catalog may be out of date, and since when. @type {{reason: string, since: Date} | undefined} */
let doubt;
let live = false, drawTimer = 0, mustReveal = true;
/** @type {Item[]} */
let items = [];
/** @type {Item | undefined} */
let selected;

/** Starts afresh, so that nothing that one token saw is shown to the next. */
function connect() {
  following.abort();
  [catalog, polls, following, doubt, live] = [new Catalog(), new Polls(drawSoon), new AbortController(), undefined, false];
  follow({
    apply(changes, whole) {
      catalog.apply(changes, whole);
      [doubt, live] = [undefined, true];
      drawSoon();
    },
    doubt(reason) {
      [doubt, live] = [{ reason, since: doubt?.since ?? new Date() }, false];
      draw();
    },
  }, following.signal);
  draw();
}

function drawSoon() {
  drawTimer ||= setTimeout(draw, 100);
}

function draw() {
  clearTimeout(drawTimer);
  drawTimer = 0;
  document.body.dataset.tab = place.tab;
  document.body.dataset.live = String(live);
  drawHeader();
  if (place.tab === "cluster" || place.tab === "keys") {
    items = [];
    patch(details, ...(place.tab === "keys" ? keys(polls, place.key) : cluster(polls, live)));
  } else drawResults();
  polls.sweep();
}

function drawHeader() {
  const services = catalog.services(), instances = catalog.counts();
  const down = live ? tally(services).critical : 0, failing = live ? instances.critical : 0, refused = syncOf(polls).refused.length;
  /** @type {Record<string, [number?, string?]>} */
  const figures = {
    services: [services.length, down ? `${down} down` : ""], instances: [total(instances), failing ? `${failing} critical` : ""],
    nodes: [], keys: [], cluster: [undefined, refused ? `${refused} refused` : ""],
  };
  patch(byID("tabs", HTMLElement), ...tabs.map((tab) => {
    const [count, alarm] = figures[tab];
    return h("a", { href: linkTo({ tab }), "aria-current": tab === place.tab && "page" },
      h("span.tab", {}, tab), h("small", {}, count?.toLocaleString("en")), !!alarm && h("small.alarm", {}, alarm));
  }));
  /** @type {string[]} */
  const [datacenter] = polls.read("catalog/datacenters").value ?? [];
  patch(byID("datacenter", HTMLElement), datacenter);
  patch(byID("liveness", HTMLElement), live ? "Live" : doubt ? "Not live" : "Connecting");
  patch(byID("token-open", HTMLElement), token() ? "Change token" : "Token");
  const leaderless = live && polls.read("status/leader").value === "";
  patch(byID("banner", HTMLElement), ...(doubt
    ? [h("b", {}, `Not live since ${doubt.since.toLocaleTimeString()}. `), `${doubt.reason}. Every status is unknown until the page has caught up; it keeps trying.`]
    : [leaderless && h("b", {}, "The servers have no leader. "), leaderless && "Failures and removals still show, but registrations and recoveries wait for one."]));
  document.title = `${doubt ? "Not live · " : down ? `${down} down · ` : ""}Muster`;
}

function drawResults() {
  const all = place.tab === "services" ? catalog.services() : place.tab === "instances" ? catalog.instances()
    : catalog.nodes(polls.read("catalog/nodes?stale").value ?? [], nodeChecks());
  items = matching(all, place.search);
  selected = place.key ? items.find((item) => item.key === place.key) : items[0];
  drawList(items, selected, live);
  if (mustReveal && selected) {
    mustReveal = false;
    reveal(items.indexOf(selected));
  }
  const partial = catalog.abridged && place.tab === "instances", outOf = partial ? total(catalog.counts()) : all.length;
  patch(byID("count", HTMLElement), (items.length === outOf ? "" : `${items.length.toLocaleString("en")} of `) + counted(outOf, place.tab.slice(0, -1)),
    catalog.abridged && ". Too many to hold: passing instances are not listed or searched, but show under their service or node.");
  const shown = !catalog.abridged ? selected
    : selected ? completed(selected, total(selected.counts ?? tally([])), polls) : partial ? omittedInstance(place.key, polls) : undefined;
  patch(details, ...(shown ? detail(shown, place, polls, live) : [h("p.empty", {}, emptiness(all))]));
}

/** In a large catalog it has only those that are not passing, since to find the rest the agent would fetch every check. */
function nodeChecks() {
  /** @param {string} state @returns {Check[]} */
  const inState = (state) => polls.read(`health/state/${state}?stale&filter=${encodeURIComponent('ServiceID == ""')}`).value ?? [];
  return !live ? [] : catalog.abridged ? [...inState("critical"), ...inState("warning")] : inState("any");
}

/** Says why there is nothing to show. @param {Item[]} all */
function emptiness(all) {
  if (!live) return doubt ? "Nothing is known." : "Loading…";
  if (catalog.abridged && place.tab === "instances") return "Only instances that are not passing are listed. Open a service or a node for the rest.";
  if (items.length) return "What was selected is not in the catalog any more.";
  return all.length ? "Nothing matches the search." : `No ${place.tab} to show. If ACLs are on, press t and enter a token that may read them.`;
}

/** Moves within a view, which adds nothing to the browser's history. @param {Partial<Place>} change */
function move(change) {
  place = { ...place, page: 0, ...change };
  mustReveal = true;
  details.scrollTop = 0;
  draw();
  // Browsers limit how often this may be called, and a held key would pass that.
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => history.replaceState(null, "", linkTo(place)), 300);
}
let addressTimer = 0;

function askForToken() {
  secret.value = "";
  dialog.showModal();
}

/** @param {KeyboardEvent} event @returns {boolean} whether the key was taken */
function press({ key, target }) {
  const typing = target === search, at = selected ? items.indexOf(selected) : -1;
  /** @type {Record<string, number | undefined>} */
  const rows = {
    ...(!details.contains(/** @type {Node} */ (target)) && { ArrowDown: at + 1, ArrowUp: at - 1, PageDown: at + rowsInView(), PageUp: at - rowsInView() }),
    ...(!typing && { j: at + 1, k: at - 1 }), ...(target === list && { Home: 0, End: items.length }),
  };
  const row = rows[key], tab = tabs[Number(key) - 1];
  if (row !== undefined && items.length) move({ key: items[Math.min(Math.max(row, 0), items.length - 1)].key });
  else if (key === "Enter" && (typing || target === list)) (typing ? list : details).focus();
  else if (key === "Escape") {
    if (typing) move({ search: (search.value = "") });
    list.focus();
  } else if (typing) return false;
  else if (key === "/") {
    search.focus();
    search.select();
  } else if (key === "t") askForToken();
  else if (tab) location.hash = linkTo({ tab });
  else return false;
  return true;
}

addEventListener("keydown", (event) => {
  if (!dialog.open && !event.ctrlKey && !event.metaKey && !event.altKey && !event.isComposing && press(event)) event.preventDefault();
});
addEventListener("hashchange", () => {
  const next = here();
  search.value = next.search;
  move(next);
});
addEventListener("resize", drawSoon);
search.addEventListener("input", () => move({ search: search.value, key: "" }));
list.addEventListener("scroll", () => drawList(items, selected, live));
list.addEventListener("click", ({ target }) => {
  const key = target instanceof Element && target.closest(".row")?.getAttribute("data-key");
  if (key) move({ key });
});
byID("token-open", HTMLElement).addEventListener("click", askForToken);
byID("token-cancel", HTMLElement).addEventListener("click", () => dialog.close());
byID("token-form", HTMLElement).addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(secret.value.trim());
  secret.value = "";
  dialog.close();
  connect();
});

search.value = place.search;
setInterval(drawSoon, 1000); // for the ages, the timelines and the polls
connect();
