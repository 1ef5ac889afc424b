// Lays out a squarified treemap (Bruls, Huizing and van Wijk, 2000) at the size that the reader's window gives it.
"use strict";

/** Return a rectangle, in the units of `width` and `height`, for each of the positive `sizes`. */
covey.computeTreemap = (sizes, width, height) => {
  const scale = width * height / sizes.reduce((total, size) => total + size, 0);
  const rectangles = [];
  let [left, top] = [0, 0];
  while (rectangles.length < sizes.length) {
    const isVertical = width - left >= height - top;
    const sideLength = isVertical ? height - top : width - left;
    const areas = [];
    let [thickness, worstRatio] = [0, Infinity];
    for (const size of sizes.slice(rectangles.length)) {
      const area = size * scale;
      const square = (thickness + area / sideLength) ** 2;
      const ratio = Math.max(Math.max(area, ...areas) / square, square / Math.min(area, ...areas));
      if (ratio > worstRatio) break;
      areas.push(area);
      [thickness, worstRatio] = [Math.sqrt(square), ratio];
    }
    let offset = 0;
    for (const length of areas.map((area) => area / thickness)) {
      rectangles.push(isVertical
        ? { left, top: top + offset, width: thickness, height: length }
        : { left: left + offset, top, width: length, height: thickness });
      offset += length;
    }
    if (isVertical) left += thickness;
    else top += thickness;
  }
  return rectangles;
};
