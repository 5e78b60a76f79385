// The texts of the page whose contrast with what lies behind them is under 4.5, as WCAG 2 measures it.
() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  const luminance = (layers) => {
    for (const colour of layers) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => linear(byte / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const backgrounds = (element) =>
    element ? [...backgrounds(element.parentElement), getComputedStyle(element).backgroundColor] : [];
  const hasText = (element) => [...element.childNodes].some((node) => node instanceof Text && node.data.trim());
  const shown = [...document.body.querySelectorAll("*")].filter((it) => hasText(it) && it.checkVisibility());
  return shown.flatMap((element) => {
    const [style, behind] = [getComputedStyle(element), backgrounds(element)];
    const ink = element instanceof SVGElement ? style.fill : style.color;
    const both = [luminance(behind), luminance([...behind, ink])];
    const contrast = (Math.max(...both) + 0.05) / (Math.min(...both) + 0.05);
    return contrast < 4.5 ? [`${element.textContent}: ${contrast.toFixed(2)}`] : [];
  });
}
