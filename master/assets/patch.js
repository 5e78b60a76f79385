// Makes what is shown equal to a fresh copy by changing nodes in place, which keeps the focus, the selection, what is
// typed and what is scrolled. An element with an id stays the same element wherever its neighbours go.
"use strict";

// With `keepsLayout`, no row, card or section comes, goes or moves. One that should go is greyed out instead.
function patch(shown, fresh, keepsLayout) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    const kept = fresh.data.startsWith(shown.data) ? shown.length : 0;
    shown.replaceData(kept, shown.length, fresh.data.slice(kept));
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  // What is inside these does not change their size.
  patchChildren(shown, fresh, keepsLayout && !shown.matches("tr, svg"));
}

function patchChildren(shown, fresh, keepsLayout) {
  const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const unmatched = Map.groupBy([...shown.childNodes].reverse(), keyOf);
  const pairs = [...fresh.childNodes].map((child) => [unmatched.get(keyOf(child))?.pop(), child]);
  for (const [old, child] of pairs) {
    if (old) patch(old, child, keepsLayout);
  }
  for (const left of [...unmatched.values()].flat()) {
    if (keepsLayout) left.inert = true;
    else left.remove();
  }
  if (!keepsLayout) arrange(shown, pairs.map(([old, child]) => old ?? child));
}

function arrange(parent, children) {
  let next = parent.firstChild;
  for (const child of children) {
    // An element that is moved loses its focus and its scroll position, so text is moved around it instead.
    const isShownElement = child.parentNode === parent && child.nodeType === Node.ELEMENT_NODE;
    while (isShownElement && next.nodeType === Node.TEXT_NODE) next = next.nextSibling;
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}
