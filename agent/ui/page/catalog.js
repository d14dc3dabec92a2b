// The page's copy of the catalog, and the lists that are made from it.

/** Worst first. @type {Status[]} */
export const statuses = ["critical", "warning", "maintenance", "unknown", "passing"];

/** @param {Check} check @returns {Status} */
export const statusOf = (check) => (check.Type === "maintenance" ? "maintenance" : check.Status);

/** What an operator took out of service is not an alarm, whatever its other checks say. @param {Check[]} checks @returns {Status} */
function verdict(checks) {
  const found = checks.map(statusOf);
  return found.includes("maintenance") ? "maintenance" : (statuses.find((status) => found.includes(status)) ?? "passing");
}

/** A service is critical when nothing serves it, and a warning while only part of it fails. @param {Counts} counts @returns {Status} */
function serviceVerdict({ passing, warning, critical }) {
  if (passing + warning === 0) return critical ? "critical" : "maintenance";
  return warning + critical ? "warning" : "passing";
}

/** @param {Item[]} items @param {Iterable<Tally>} omitted @returns {Counts} */
export function tally(items, omitted = []) {
  const counts = { critical: 0, warning: 0, maintenance: 0, unknown: 0, passing: 0 };
  for (const item of items) counts[item.status]++;
  for (const { Passing = 0, Warning = 0, Critical = 0, Maintenance = 0 } of omitted) {
    counts.passing += Passing;
    counts.warning += Warning;
    counts.critical += Critical;
    counts.maintenance += Maintenance;
  }
  return counts;
}

/** @param {Counts} counts */
export const total = (counts) => Object.values(counts).reduce((sum, count) => sum + count);

/** @param {string} name */
const natural = (name) => name.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0"));

/** @param {Item} a @param {Item} b */
export const worstFirst = (a, b) => statuses.indexOf(a.status) - statuses.indexOf(b.status) || (a.order < b.order ? -1 : +(a.order > b.order));

/** @param {string[]} names */
export const keyOf = (...names) => JSON.stringify(names);

/** @param {Record<string, string> | null} meta */
export const pairs = (meta) => Object.entries(meta ?? {}).map(([key, value]) => `${key}=${value}`);

/** @param {ServiceEntry} entry */
export function addressOf({ Node, Service }) {
  const host = Service.Address || Node.Address;
  return Service.Port ? `${host.includes(":") ? `[${host}]` : host}:${Service.Port}` : host;
}

/** @param {ServiceEntry} entry @returns {Instance} */
export function instanceOf(entry) {
  const { Node: { Node }, Service: { Service, ID, Tags, Meta } } = entry;
  return {
    kind: "instance", key: keyOf(Node, Service, ID), name: ID, note: `${Service} on ${Node}`, status: verdict(entry.Checks), entry, instances: [],
    order: natural(`${Service} ${ID} ${Node}`), text: [Service, ID, Node, addressOf(entry), ...Tags, ...pairs(Meta)].join(" ").toLowerCase(),
  };
}

/** Keeps the items that have every word, in themselves or in one of their instances. @param {Item[]} items @param {string} search */
export function matching(items, search) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  /** @param {Item} item */
  const matches = (item) => words.every((word) => item.text.includes(word) || item.status === word);
  return words.length ? items.filter((item) => matches(item) || item.instances.some(matches)) : items;
}

/** @param {Map<string, Tally>} held @param {Record<string, Tally>} changed */
function update(held, changed) {
  for (const [name, counts] of Object.entries(changed)) {
    if (Object.keys(counts).length) held.set(name, counts);
    else held.delete(name);
  }
}

export class Catalog {
  /** The agent leaves out the passing instances, and any that there is no room for. */
  abridged = false;
  /** @type {Map<string, Instance>} */
  #byKey = new Map();
  /** What is left out, by name. @type {Map<string, Tally>} */
  #omittedByService = new Map();
  /** @type {Map<string, Tally>} */
  #omittedByNode = new Map();
  /** @type {Instance[] | undefined} */
  #instances;
  /** @type {Item[] | undefined} */
  #services;

  /** @param {Changes} changes @param {boolean} whole */
  apply({ Instances, Removed, Omitted }, whole) {
    if (whole) {
      for (const held of [this.#byKey, this.#omittedByService, this.#omittedByNode]) held.clear();
      this.abridged = !!Omitted;
    }
    for (const { Node, Service, ID } of Removed) this.#byKey.delete(keyOf(Node, Service, ID));
    for (const instance of Instances.map(instanceOf)) this.#byKey.set(instance.key, instance);
    update(this.#omittedByService, Omitted?.Services ?? {});
    update(this.#omittedByNode, Omitted?.Nodes ?? {});
    this.#instances = this.#services = undefined;
  }

  /** Those that the page holds. */
  instances() {
    return (this.#instances ??= [...this.#byKey.values()].sort(worstFirst));
  }

  counts() {
    return tally(this.instances(), this.#omittedByNode.values());
  }

  services() {
    if (this.#services) return this.#services;
    const held = Map.groupBy(this.instances(), (instance) => instance.entry.Service.Service.toLowerCase());
    const omitted = Map.groupBy(this.#omittedByService, ([name]) => name.toLowerCase());
    this.#services = [...new Set([...held.keys(), ...omitted.keys()])].map((key) => {
      const instances = held.get(key) ?? [], others = omitted.get(key) ?? [], counts = tally(instances, others.map(([, counts]) => counts));
      return /** @type {Item} */ ({
        kind: "service", key, name: instances[0]?.entry.Service.Service ?? others[0][0], note: "", status: serviceVerdict(counts),
        order: natural(key), text: key, instances, counts,
      });
    }).sort(worstFirst);
    return this.#services;
  }

  /**
   * The stream tells of the nodes that have instances, and sooner. The arguments add the others.
   * @param {CatalogNode[]} listed @param {Check[] | undefined} nodeChecks
   */
  nodes(listed, nodeChecks) {
    const instancesOn = Map.groupBy(this.instances(), (instance) => instance.entry.Node.Node);
    const checksOn = Map.groupBy(nodeChecks ?? [], (check) => check.Node);
    const nodes = new Map(listed.map((node) => [node.Node, node]));
    for (const [name, [{ entry }]] of instancesOn) nodes.set(name, entry.Node);
    return [...nodes.values()].map(({ Node: name, Address, Meta }) => {
      const instances = instancesOn.get(name) ?? [], counts = tally(instances, [this.#omittedByNode.get(name) ?? {}]);
      const checks = instances[0]?.entry.Checks.filter((check) => !check.ServiceID) ?? checksOn.get(name) ?? [];
      // No instance passes unless its node does.
      const status = counts.passing ? "passing" : checks.length ? verdict(checks) : "unknown";
      return /** @type {Item} */ ({
        kind: "node", key: name, name, note: Address, status: this.abridged || checks.length ? status : "unknown", instances, counts, checks, labels: pairs(Meta),
        order: natural(name), text: [name, Address, ...pairs(Meta)].join(" ").toLowerCase(),
      });
    }).sort(worstFirst);
  }
}
