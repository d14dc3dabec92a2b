// Small pieces that several views share.

import { statuses, total } from "./catalog.js";
import { h } from "./dom.js";

/** Each status has a shape as well as a colour. @param {Status} status */
export const mark = (status) => h(`span.mark.${status}`, { role: "img", "aria-label": status, title: status });

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string | undefined} time */
export function ago(time) {
  if (!time) return "";
  const seconds = Math.max(0, (Date.now() - Date.parse(time)) / 1000);
  const [size, unit] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : seconds < 172_800 ? [3600, "h"] : [86_400, "days"];
  return `${Math.floor(seconds / size)} ${unit} ago`;
}

/** @param {string[]} labels */
export const chips = (labels) => labels.length > 0 && h("span.chips", {}, ...labels.slice(0, 24).map((label) => h("span.chip", { title: label }, label)),
  labels.length > 24 && `and ${labels.length - 24} more`);

/** @param {number} from @param {number} to both from 0 to 1 @param {Status} status @param {string} title */
const stretch = (from, to, status, title) =>
  h(`rect.${status}`, { x: `${(from * 100).toFixed(2)}%`, width: `${((to - from) * 100).toFixed(2)}%`, height: "100%" }, h("title", {}, title));

/** Shows the share of instances in each status. @param {Counts} counts @param {boolean} live */
export function shares(counts, live) {
  let at = 0;
  return h("svg.shares", { "aria-hidden": true }, ...statuses.toReversed().map((status) =>
    live && counts[status] > 0 && stretch(at, (at += counts[status] / total(counts)), status, `${counts[status]} ${status}`)));
}

/** The lengths that a timeline can have, in seconds. @type {[number, string][]} */
const spans = [[60, "minute"], [300, "5 minutes"], [900, "15 minutes"], [3600, "hour"], [21_600, "6 hours"], [86_400, "day"], [604_800, "week"]];

/** Picks the shortest span that holds every change, so that timelines side by side share one scale. @param {CheckHistory[]} histories */
export function spanOf(histories) {
  const oldest = Math.min(Date.now(), ...histories.flatMap(({ Transitions: [, first] }) => (first ? [Date.parse(first.Time)] : [])));
  const [seconds, name] = spans.find(([seconds]) => Date.now() - oldest < seconds * 1000) ?? spans[spans.length - 1];
  return { ms: seconds * 1000, name };
}

/** Draws a check's past up to now. @param {Transition[]} transitions @param {Status} status as it is now @param {number} spanMs */
export function timeline(transitions, status, spanMs) {
  // Even a moment's failure must show, so trouble has a least width and is drawn last.
  const least = 0.008, now = Date.now();
  const starts = transitions.map(({ Time }) => Math.min(Math.max(1 - (now - Date.parse(Time)) / spanMs, 0), 1));
  const stretches = transitions.map((transition, i) => ({ ...transition, from: starts[i], to: starts[i + 1] ?? 1 }))
    .filter(({ to }) => to > 0)
    .sort((a, b) => statuses.indexOf(b.Status) - statuses.indexOf(a.Status))
    .map(({ from, to, Status, Time, Output }) => stretch(from, Math.max(to, from + least), status === "maintenance" ? status : Status,
      `${Status} from ${new Date(Time).toLocaleString()}\n${Output}`));
  const label = transitions.map(({ Status, Time }) => `${Status} from ${new Date(Time).toLocaleTimeString()}`).join(", ");
  return h("svg.timeline", { role: "img", "aria-label": label || "no history" }, ...stretches, stretch(1 - least, 1, status, `now ${status}`));
}

/** @param {string[]} heads @param {import("./dom.js").Child[][]} rows */
export const table = (heads, rows) => h("table", {}, h("thead", {}, h("tr", {}, ...heads.map((head) => h("th", {}, head)))),
  h("tbody", {}, ...rows.map((cells) => h("tr", {}, ...cells.map((cell) => h("td", {}, cell))))));
