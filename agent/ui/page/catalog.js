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

/** A service is critical when nothing serves it, and a warning while only part of it fails. @param {Instance[]} instances @returns {Status} */
function serviceVerdict(instances) {
  const { passing, warning, critical } = tally(instances);
  if (passing + warning === 0) return critical ? "critical" : "maintenance";
  return warning + critical ? "warning" : "passing";
}

/** @param {Item[]} items */
export function tally(items) {
  const counts = { critical: 0, warning: 0, maintenance: 0, unknown: 0, passing: 0 };
  for (const item of items) counts[item.status]++;
  return counts;
}

/** @param {string} name */
const natural = (name) => name.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0"));

/** @param {Item} a @param {Item} b */
const worstFirst = (a, b) => statuses.indexOf(a.status) - statuses.indexOf(b.status) || (a.order < b.order ? -1 : +(a.order > b.order));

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
function instanceOf(entry) {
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

export class Catalog {
  /** @type {Map<string, Instance>} */
  #byKey = new Map();
  /** @type {Instance[] | undefined} */
  #instances;
  /** @type {Item[] | undefined} */
  #services;

  /** @param {Changes} changes @param {boolean} whole */
  apply({ Instances, Removed }, whole) {
    if (whole) this.#byKey.clear();
    for (const { Node, Service, ID } of Removed) this.#byKey.delete(keyOf(Node, Service, ID));
    for (const instance of Instances.map(instanceOf)) this.#byKey.set(instance.key, instance);
    this.#instances = this.#services = undefined;
  }

  instances() {
    return (this.#instances ??= [...this.#byKey.values()].sort(worstFirst));
  }

  services() {
    this.#services ??= [...Map.groupBy(this.instances(), (instance) => instance.entry.Service.Service.toLowerCase())]
      .map(([key, instances]) => /** @type {Item} */ ({
        kind: "service", key, name: instances[0].entry.Service.Service, note: "", status: serviceVerdict(instances), order: natural(key), text: key, instances,
      }))
      .sort(worstFirst);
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
      const instances = instancesOn.get(name) ?? [];
      const checks = instances[0]?.entry.Checks.filter((check) => !check.ServiceID) ?? checksOn.get(name) ?? [];
      return /** @type {Item} */ ({
        kind: "node", key: name, name, note: Address, status: checks.length ? verdict(checks) : "unknown", instances, checks, labels: pairs(Meta),
        order: natural(name), text: [name, Address, ...pairs(Meta)].join(" ").toLowerCase(),
      });
    }).sort(worstFirst);
  }
}
