// Every element is made here, and a string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | undefined} Child */
/** @typedef {Record<string, string | number | boolean>} Attributes */

const svgTags = new Set(["svg", "rect", "title"]);

/**
 * Makes an element from a tag with classes, such as "span.dot.passing".
 * @param {string} selector @param {Attributes} [attributes] @param {Child[]} children
 * @returns {Element}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
const present = (children) => children.flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));

/**
 * Gives parent these children while keeping the nodes that it has, so that focus, scrolling and selected text outlast an update.
 * @param {Element} parent @param {Child[]} children
 */
export function patch(parent, ...children) {
  const wanted = present(children);
  wanted.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old.isEqualNode(next)) return;
    else if (old instanceof Element && next instanceof Element && old.tagName === next.tagName) {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      patch(old, ...next.childNodes);
    } else old.replaceWith(next);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @template {HTMLElement} T @param {string} id @param {new () => T} type @returns {T} */
export function byID(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`the page has no #${id}`);
}
