// Drawing one example. All names and texts enter the page as text nodes.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The same digits as in the page's tables.
function numberText(value, whole) {
  if (value === null) return "\u2013";
  const size = Math.abs(value);
  if (whole) return String(value);
  if (size >= 100 || (Number.isInteger(value) && size > 1)) return Math.round(value).toLocaleString("en");
  if (size >= 10) return value.toFixed(1);
  if (size >= 0.001 || size < 1e-12) return value.toFixed(3);
  return size >= 1e-4 ? value.toFixed(4) : value.toExponential(1);
}

// A map's strengths from 0 to 1 at each pixel of a square, enlarged bilinearly between the cells' centres.
function enlarged(cells, [rows, columns], side) {
  const along = (count) => Array.from({ length: side }, (_, pixel) => {
    const place = Math.min(Math.max(((pixel + 0.5) * count) / side - 0.5, 0), count - 1);
    return [Math.floor(place), Math.ceil(place), place % 1];
  });
  const across = along(columns);
  const values = new Float32Array(side * side);
  let pixel = 0;
  for (const [upper, lower, down] of along(rows)) {
    for (const [left, right, over] of across) {
      const above = cells[upper * columns + left] * (1 - over) + cells[upper * columns + right] * over;
      const below = cells[lower * columns + left] * (1 - over) + cells[lower * columns + right] * over;
      values[pixel++] = (above * (1 - down) + below * down) / 255;
    }
  }
  return values;
}

// A veil that dims the picture where the map is low, and outlines the top third of its range.
function veil(map, grid, side) {
  const canvas = element("canvas", { width: side, height: side });
  const cells = Uint8Array.from(atob(map), (character) => character.charCodeAt(0));
  if (!cells.some(Boolean)) return canvas;
  const values = enlarged(cells, grid, side);
  const image = new ImageData(side, side);
  const top = 2 / 3;
  values.forEach((value, pixel) => {
    const column = pixel % side;
    const differs = (other) => other !== undefined && other > top !== value > top;
    const isEdge = differs(values[pixel - side]) || differs(values[pixel + side])
      || (column > 0 && differs(values[pixel - 1])) || (column < side - 1 && differs(values[pixel + 1]));
    if (isEdge) image.data.set([240, 228, 66, 255], 4 * pixel);
    else image.data[4 * pixel + 3] = 178 * Math.max(1 - 1.5 * value, 0);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function exampleFigure([index, score, shown], set, samples, large) {
  const sample = samples[index];
  const caption = element("figcaption", {}, numberText(score));
  if (large) caption.append(` \u00b7 ${sample.name}`);
  if (Array.isArray(shown)) {
    const pieces = shown.map(([text, level]) => (level ? element("mark", { className: `level-${level}` }, text) : text));
    return element("figure", {}, element("blockquote", { dir: "auto" }, ...pieces), caption);
  }
  if (!sample.jpeg) return element("figure", {}, element("figcaption", {}, `${numberText(score)} \u00b7 ${sample.name}`));
  const picture = element("img", { src: `data:image/jpeg;base64,${sample.jpeg}`, alt: sample.name });
  const veils = shown ? [veil(shown, set.grid, large ? 200 : 110)] : [];
  return element("figure", {}, element("div", { className: "veiled" }, picture, ...veils), caption);
}

function exampleStrip(set, concept, samples, large) {
  const examples = set.examples[concept];
  if (examples === null) return element("p", { className: "note" }, "It is 0 on every sample.");
  if (!examples.length) return element("p", { className: "note" }, "Its pictures are not on this page.");
  const arePictures = Boolean(samples[examples[0][0]].jpeg);
  const shown = large || arePictures ? examples : examples.slice(0, 2);
  const figures = shown.map((example) => exampleFigure(example, set, samples, large));
  return element("div", { className: arePictures ? "pictures" : "texts" }, ...figures);
}
