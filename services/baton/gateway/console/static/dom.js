// Building the page. A string is only ever a text node or an attribute's value, never markup.

/** `h("a.button", {href}, "Open")`. The attributes are optional, and empty children are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, rest);
}

/** Like `h`, for SVG. */
export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

function build(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    // The content security policy refuses a style attribute, but not the style object.
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(rest));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child || child === 0);
}

/** Replace an element's children if they differ, and keep the keyboard's place among them. */
export function fill(element, ...children) {
  const draft = element.cloneNode();
  draft.append(...present(children));
  if (draft.isEqualNode(element)) return;
  const place = element.contains(document.activeElement) && placeOf(document.activeElement);
  element.replaceChildren(...draft.childNodes);
  if (!place) return;
  const controls = [...element.querySelectorAll("a, button")];
  controls.find((control) => placeOf(control) === place)?.focus({ preventScroll: true });
}

function placeOf(control) {
  return control.dataset.place ?? control.getAttribute("href") ?? control.textContent;
}

/** Show one element for each key of a map, leaving alone those that somebody may be typing in. */
export function keyed(element, items, draw) {
  const shown = new Map([...element.children].map((child) => [child.dataset.key, child]));
  for (const [key, child] of shown) if (!items.has(key)) child.remove();
  for (const [key, item] of items) {
    if (!shown.has(key)) element.appendChild(draw(item)).dataset.key = key;
  }
}
