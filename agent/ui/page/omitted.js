// Fetches what the stream of a large catalog leaves out, for the one item that is shown.

import { instanceOf, worstFirst } from "./catalog.js";

/** @typedef {import("./agent.js").Polls} Polls */

/** A service with more instances than this shows only those that are not passing. */
const maxFetched = 5000;

/** @param {string} name @param {Polls} polls @returns {ServiceEntry[]} */
const entriesOfService = (name, polls) => polls.read(`health/service/${encodeURIComponent(name)}?stale`).value ?? [];

/** @param {string} name @param {Polls} polls @returns {{entries: ServiceEntry[], checks?: Check[]}} */
function contentsOfNode(name, polls) {
  /** @type {NodeServices | undefined} */
  const listed = polls.read(`catalog/node-services/${encodeURIComponent(name)}?stale`).value;
  /** @type {Check[] | undefined} */
  const all = polls.read(`health/node/${encodeURIComponent(name)}?stale`).value;
  const Node = listed?.Node;
  if (!Node || !all) return { entries: [] };
  const checksOf = Map.groupBy(all, (check) => check.ServiceID), checks = checksOf.get("") ?? [];
  return { checks, entries: (listed.Services ?? []).map((Service) => ({ Node, Service, Checks: [...checks, ...(checksOf.get(Service.ID) ?? [])] })) };
}

/** Gives a service or a node with all of its instances. The stream's word on one is the newer, so it stands. @param {Item} item @param {number} count @param {Polls} polls @returns {Item} */
export function completed(item, count, polls) {
  if (item.kind === "instance" || count > maxFetched) return item;
  const { entries, checks } = item.kind === "node" ? contentsOfNode(item.name, polls) : { entries: entriesOfService(item.name, polls), checks: undefined };
  const byKey = new Map([...entries.map(instanceOf), ...item.instances].map((instance) => [instance.key, instance]));
  return { ...item, instances: [...byKey.values()].sort(worstFirst), checks: item.checks?.length ? item.checks : checks };
}

/** Finds the instance that a key names, if the stream has left it out. @param {string} key @param {Polls} polls */
export function omittedInstance(key, polls) {
  const node = /^\["((?:[^"\\]|\\["\\])+)",/.exec(key)?.[1].replace(/\\(.)/g, "$1");
  return node ? contentsOfNode(node, polls).entries.map(instanceOf).find((instance) => instance.key === key) : undefined;
}
