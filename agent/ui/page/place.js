// The URL's fragment says what is shown, so that a view can be bookmarked or pasted to a colleague.

export const tabs = ["services", "instances", "nodes", "cluster", "keys"];

/** @returns {Place} */
export function here() {
  const given = new URLSearchParams(location.hash.slice(1));
  return {
    tab: tabs.find((tab) => tab === given.get("tab")) ?? tabs[0], search: given.get("search") ?? "",
    key: given.get("key") ?? "", page: Math.max(parseInt(given.get("page") ?? "") || 0, 0),
  };
}

/** @param {Partial<Place>} place */
export const linkTo = (place) => `#${new URLSearchParams(Object.entries(place).flatMap(([name, value]) => (value ? [[name, String(value)]] : [])))}`;
