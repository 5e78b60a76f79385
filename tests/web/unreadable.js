// What of the page is cut off, lies beyond its edge, or is squeezed to a few letters a line.
() => {
  const faults = [];
  // The stage graph scrolls, and a shortened name shows its end and has the whole as its title.
  for (const element of document.querySelectorAll("html, main, main :not(svg, svg *, input, .graph, .shortened *)")) {
    if (element.clientWidth > 0 && element.scrollWidth > element.clientWidth + 1 && !element.matches(".plot")) {
      faults.push(`overflows: ${element.cloneNode().outerHTML}`);
    }
  }
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const [range, text] = [new Range(), texts.currentNode.data.trim()];
    range.selectNode(texts.currentNode);
    const lines = new Set([...range.getClientRects()].map((box) => Math.round(box.y))).size;
    if (lines > 2 && text.length / lines < 8) faults.push(`squeezed: ${text}`);
  }
  return faults;
}
