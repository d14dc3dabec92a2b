// The details of one service, instance or node: its checks, their timelines, and why something is not served.

import { addressOf, keyOf, matching, pairs, statuses, statusOf, tally, total } from "./catalog.js";
import { h } from "./dom.js";
import { ago, chips, counted, mark, spanOf, timeline } from "./parts.js";
import { linkTo } from "./place.js";

const pageSize = 20;

/** @param {Item} item @param {Place} place @param {import("./agent.js").Polls} polls @param {boolean} live */
export function detail(item, place, polls, live) {
  const all = item.kind === "instance" ? [/** @type {Instance} */ (item)] : item.instances;
  const found = /** @type {Instance[]} */ (matching(all, place.search)), instances = found.length ? found : all;
  const lastPage = Math.max(Math.ceil(instances.length / pageSize) - 1, 0), page = Math.min(place.page, lastPage);
  const shown = instances.slice(page * pageSize, (page + 1) * pageSize);

  const service = item.kind === "node" ? "" : encodeURIComponent(item.kind === "service" ? item.name : all[0].entry.Service.Service);
  const node = encodeURIComponent(item.kind === "instance" ? all[0].entry.Node.Node : item.name);
  /** @type {{value?: CheckHistory[], error?: string}} */
  const history = polls.read(item.kind === "service" ? `health/history/service/${service}` : `health/history/node/${node}`);
  /** @type {{value?: Explanation, error?: string}} */
  const why = service ? polls.read(`health/why/${service}`) : {};
  const histories = new Map(history.value?.map((past) => [keyOf(past.Node, past.CheckID), past]));
  const reasons = new Map(why.value?.Instances.map(({ Node, ID, Reasons }) => [keyOf(Node, ID), Reasons]));

  /** @param {Check} check */
  const pastOf = (check) => histories.get(keyOf(check.Node, check.CheckID));
  /** A node's checks show once on its own view, and under an instance only when they bear on it. @param {Instance} instance */
  const checksOf = ({ entry }) => entry.Checks.filter((check) =>
    check.ServiceID || item.kind === "instance" || (item.kind === "service" && check.Status !== "passing"));
  const span = spanOf([...(item.checks ?? []), ...shown.flatMap(checksOf)].flatMap((check) => pastOf(check) ?? []));
  /** @param {Check} check */
  const draw = (check) => checkRow(check, pastOf(check), span.ms, live);

  const listed = new Set(item.kind === "service" ? all.map(({ entry }) => keyOf(entry.Node.Node, entry.Service.ID)) : reasons.keys());
  const counts = item.counts ?? tally(all), unshown = total(counts) - all.length;
  const missing = why.value?.Instances.filter(({ Node, ID, Reasons }) => unshown <= 0 && Reasons.length && !listed.has(keyOf(Node, ID))) ?? [];
  const error = history.error ?? why.error;
  return [
    h("div.heading", {}, h("h2", {}, mark(live ? item.status : "unknown"), h("span", {}, item.name)), h("span.note", {}, item.note), chips(item.labels ?? [])),
    h("p.summary", {}, h("span", {}, counted(total(counts), "instance")),
      ...statuses.map((status) => live && counts[status] > 0 && h("span", {}, mark(status), `${counts[status].toLocaleString("en")} ${status}`)),
      unshown > 0 && h("span", {}, `${unshown.toLocaleString("en")} not shown`),
      instances !== all && h("span", {}, `${instances.length} found by the search`),
      h("span.scale", {}, error ? `No history. ${error}` : `Timelines show the last ${span.name}`)),
    !!item.checks?.length && h("article", {}, h("h3", {}, "Checks of the node"), ...item.checks.map(draw)),
    ...missing.slice(0, pageSize).map(({ Node, ID, Reasons }) =>
      h("article", {}, h("h3", {}, mark("unknown"), h("span.name", {}, ID), h("span.note", {}, `on ${Node}, not in the catalog`)), ...Reasons.map(reasonRow))),
    missing.length > pageSize && h("p.note", {}, `${missing.length - pageSize} more are not in the catalog; muster why lists them all.`),
    ...shown.map((instance) => h("article", {}, instanceHeading(instance, item, live),
      ...(reasons.get(keyOf(instance.entry.Node.Node, instance.name)) ?? [])
        .filter(({ Kind }) => Kind === "sync-refused" || instance.status !== "passing").map(reasonRow),
      ...checksOf(instance).map(draw))),
    lastPage > 0 && h("nav.pager", { "aria-label": "Pages" },
      h("a", { href: linkTo({ ...place, key: item.key, page: Math.max(page - 1, 0) }), "aria-disabled": page === 0 }, "Previous"),
      h("span", {}, `Page ${page + 1} of ${lastPage + 1}`),
      h("a", { href: linkTo({ ...place, key: item.key, page: Math.min(page + 1, lastPage) }), "aria-disabled": page === lastPage }, "Next")),
  ];
}

/** @param {Instance} instance @param {Item} within @param {boolean} live */
function instanceHeading({ entry, key, name, status }, within, live) {
  const { Node: { Node }, Service: { Service, Tags, Meta } } = entry;
  return h("h3", {}, mark(live ? status : "unknown"), h("a.name", { href: linkTo({ tab: "instances", key }) }, name),
    within.kind !== "service" && h("a.note", { href: linkTo({ tab: "services", key: Service.toLowerCase() }) }, Service),
    within.kind !== "node" && h("a.note", { href: linkTo({ tab: "nodes", key: Node }) }, Node),
    h("code.note", {}, addressOf(entry)), chips([...Tags, ...pairs(Meta)]));
}

/** @param {Check} check @param {CheckHistory | undefined} past @param {number} spanMs @param {boolean} live */
function checkRow(check, past, spanMs, live) {
  const status = live ? statusOf(check) : "unknown", transitions = past?.Transitions ?? [], last = transitions.at(-1);
  const output = check.Output || check.Notes, troubled = check.Status !== "passing";
  return h("div.check", {},
    h("span.name", { title: check.CheckID }, check.Name || check.CheckID, h("small", {}, check.Type)),
    h(`span.state.${status}`, {}, status, h("small", {}, live && last?.Status === check.Status && ago(last.Time).replace(/(.*) ago/, "for $1"))),
    timeline(transitions, status, spanMs),
    !!output && (live || troubled) && h(troubled ? "pre" : "pre.quiet", {}, output));
}

/** A failing check speaks for itself in its own row; the other reasons need a sentence. @param {Reason} reason */
function reasonRow({ Kind, CheckID, Since, LastHeartbeat, ExpiredBy, AccessorID, Detail }) {
  const token = AccessorID ? `, with the token ${AccessorID}` : "", since = Since ? ` ${ago(Since)}` : "";
  const sentence = {
    "expired": `${ExpiredBy} saw the TTL of ${CheckID} run out${since}.${LastHeartbeat ? ` The last heartbeat was ${ago(LastHeartbeat)}.` : ""}`,
    "node-failed": `Its node failed${since}. ${Detail}`,
    "node-unreachable": `Its agent stopped reaching the servers${since}. ${Detail}`,
    "withdrawn": `${Detail}.`,
    "maintenance": `Put in maintenance on its agent${since}.`,
    "drained": `Drained${since}${token}${Detail ? `: ${Detail}` : "."}`,
    "sync-refused": `The servers refused its agent's update${since}${token}: ${Detail}`,
  }[Kind];
  return !!sentence && h("p.reason", {}, sentence);
}
