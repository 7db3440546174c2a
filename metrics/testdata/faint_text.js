// Lists the visible text whose contrast with its background is below 4.5 to 1.
(() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  // paint lays a colour over what the canvas has, and returns the luminance of the result.
  function paint(color, opacity) {
    Object.assign(canvas, { fillStyle: color, globalAlpha: opacity }).fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data]
      .map((c) => c / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  }
  function contrast(element) {
    const styles = [];
    for (let e = element; e; e = e.parentElement) styles.unshift(getComputedStyle(e));
    let opacity = 1;
    const behind = styles.map((s) => paint(s.backgroundColor, (opacity *= s.opacity))).at(-1);
    const text = paint(styles.at(-1).color, opacity);
    return (Math.max(text, behind) + 0.05) / (Math.min(text, behind) + 0.05);
  }
  return [...document.body.querySelectorAll("*")]
    .filter((e) => e.checkVisibility() && [...e.childNodes].some((n) => n.nodeType === Node.TEXT_NODE && n.data.trim()))
    .filter((e) => contrast(e) < 4.5)
    .map((e) => `${contrast(e).toFixed(2)} ${e.innerText}`)
    .join("\n");
})()
