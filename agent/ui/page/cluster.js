// The servers, and what they refused to take from this agent.

import { h } from "./dom.js";
import { ago, counted, mark, table } from "./parts.js";

/** @typedef {import("./agent.js").Polls} Polls */

const maxRefused = 200;

/** @param {Polls} polls */
export function syncOf(polls) {
  /** @type {{value?: SyncStatus, error?: string}} */
  const { value, error } = polls.read("agent/sync");
  return { items: value?.Items, refused: value?.Items.filter((item) => item.State === "refused") ?? [], error };
}

/** @param {Polls} polls @param {boolean} live */
function servers(polls, live) {
  /** @type {{value?: {Servers: RaftServer[]}, error?: string}} */
  const raft = polls.read("operator/raft/configuration");
  /** @type {AutopilotHealth | undefined} */
  const health = live ? polls.read("operator/autopilot/health").value : undefined;
  /** @type {string | undefined} */
  const leader = polls.read("status/leader").value;
  /** The addresses need no token. @type {string[]} */
  const voters = (raft.error && polls.read("status/peers").value) || [];
  const members = raft.value?.Servers ?? voters.map((Address) => ({ Node: "", Address, Voter: true }));
  return [
    h("div.heading", {}, h("h2", {}, "Servers")),
    h("p.summary", {}, h("span", {}, counted(members.length, "server")),
      health && h("span", {}, `Quorum survives ${counted(health.FailureTolerance, "more failure")}`),
      !!raft.error && h("span", {}, `Names and health need operator:read. ${raft.error}`)),
    table(["Server", "Address", "Role"], members.map(({ Node, Address, Voter }) => {
      const known = health?.Servers.find((server) => server.Address === Address);
      return [
        h("span.labelled", {}, mark(known ? (known.Healthy ? "passing" : "critical") : "unknown"), Node), h("code", {}, Address),
        Address === leader ? h("b", {}, "leader") : Voter ? "voter" : "not a voter yet",
      ];
    })),
  ];
}

/** @param {Polls} polls @param {boolean} live */
export function cluster(polls, live) {
  const { items, refused, error } = syncOf(polls);
  return [
    ...servers(polls, live),
    h("div.heading", {}, h("h2", {}, "Sync from this agent")),
    h("p.summary", {}, error, ...["synced", "pending", "refused"].map((state) =>
      items && h("span", {}, `${items.filter((item) => item.State === state).length} ${state}`))),
    refused.length > 0 && table(["Refused", "Kind", "Why", "Tried"], refused.slice(0, maxRefused).map((item) => [
      h("span.labelled", {}, mark("critical"), item.ID), item.Kind, item.Error, `${counted(item.Attempts, "time")}, last ${ago(item.LastAttempt)}`,
    ])),
    refused.length > maxRefused && h("p.note", {}, `/v1/agent/sync lists the other ${refused.length - maxRefused}.`),
  ];
}
