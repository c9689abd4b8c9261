// The console's charts, drawn as SVG at their size on the page. Requires viewer.js.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const COLORS = {
  curve: "#0072b2",
  bar: "#56b4e9",
  faultLine: "#a84800",
  faultShade: "#e69f00",
  muted: "#595959",
  grid: "#e4e4e4",
  foreground: "#1c1c1c",
};
const BASELINE_DASHES = ["6 4", "2 3", "10 3 2 3", "12 6", "1 6"];
// Lengths are in pixels.
const MARGINS = { left: 46, right: 18, top: 22, bottom: 32 };
const MIN_X_TICK_SPACING = 60;
const MIN_Y_TICK_SPACING = 40;
const FAULT_LABEL_HEIGHT = 13;
const FAULT_LABEL_ROWS = 6;
const BAR_WIDTH = 0.7; // as a fraction of the distance between bars

function appendShape(parent, tag, attributes, text = "") {
  const shape = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) {
    shape.setAttribute(name, value);
  }
  shape.textContent = text;
  return parent.appendChild(shape);
}

function appendAxisText(svg, text, { x, y, anchor }) {
  appendShape(svg, "text", { x, y, "text-anchor": anchor, fill: COLORS.muted }, text);
}

/** Return about `maxCount` or fewer ticks, at multiples of 1, 2 or 5 times a power of 10. */
function chooseTicks([low, high], maxCount) {
  const magnitude = 10 ** Math.floor(Math.log10((high - low) / maxCount));
  const steps = [1, 2, 5, 10].map((factor) => factor * magnitude);
  const step = steps.find((size) => (high - low) / size <= maxCount);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * step + 0); // + 0 turns −0 into 0
}

/** Clear the chart and draw its axes. Return `toX` and `toY`, which map values to pixels. */
function drawAxes(svg, { xRange, yRange, xTitle, yTitle, formatY = formatSignificant }) {
  const [left, right] = xRange;
  const [low, high] = yRange;
  const { width, height } = svg.getBoundingClientRect();
  const plotWidth = Math.max(width - MARGINS.left - MARGINS.right, 1);
  const plotHeight = height - MARGINS.top - MARGINS.bottom;
  const toX = (value) => MARGINS.left + (plotWidth * (value - left)) / (right - left);
  const toY = (value) => height - MARGINS.bottom - (plotHeight * (value - low)) / (high - low);

  svg.replaceChildren();
  svg.ariaLabel = `${yTitle}, by ${xTitle}`;
  for (const value of chooseTicks(yRange, height / MIN_Y_TICK_SPACING)) {
    const y = toY(value);
    appendShape(svg, "line", { x1: toX(left), x2: toX(right), y1: y, y2: y, stroke: COLORS.grid });
    appendAxisText(svg, formatY(value), { x: toX(left) - 5, y: y + 4, anchor: "end" });
  }
  for (const value of chooseTicks(xRange, width / MIN_X_TICK_SPACING).filter(Number.isInteger)) {
    appendAxisText(svg, formatCount(value), { x: toX(value), y: height - 17, anchor: "middle" });
  }
  appendAxisText(svg, xTitle, { x: toX(right), y: height - 3, anchor: "end" });
  appendShape(svg, "text", { x: 0, y: 12 }, yTitle);
  return { toX, toY };
}

/** Return the range of `values`, widened by 5% at each end. */
function getPaddedRange(values) {
  const minimum = values.length > 0 ? Math.min(...values) : 0;
  const maximum = values.length > 0 ? Math.max(...values) : 1;
  const padding = maximum > minimum ? (maximum - minimum) / 20 : 1;
  return [minimum - padding, maximum + padding];
}

function appendBaseline(svg, index, { x1, x2, y }) {
  const style = { stroke: COLORS.muted, "stroke-dasharray": BASELINE_DASHES[index] };
  appendShape(svg, "line", { x1, x2, y1: y, y2: y, ...style });
}

function appendFaultLabel(svg, label, { x, y, isLeftOfLine }) {
  const attributes = {
    x: isLeftOfLine ? x - 3 : x + 3,
    y,
    "text-anchor": isLeftOfLine ? "end" : "start",
    fill: COLORS.faultLine,
    // A white outline keeps the text legible on top of a curve.
    stroke: "#fff",
    "stroke-width": 3,
    "paint-order": "stroke",
  };
  appendShape(svg, "text", attributes, label);
}

/**
 * Draw a curve over training.
 * @param points [tick, value] pairs.
 * @param options.endTick the end of the horizontal axis.
 * @param options.faultSpans [start tick, end tick or null, label] of each fault.
 * @param options.hasFaultLabels whether the faults are labeled.
 * @param options.cursorTick the position of a vertical line, if any.
 * @param options.baselines the values of horizontal lines, by label.
 */
function drawCurve(svg, title, points, options) {
  const { endTick, faultSpans, hasFaultLabels = false, cursorTick, baselines = {} } = options;
  const baselineValues = Object.values(baselines);
  const yRange = getPaddedRange([...points.map(([, value]) => value), ...baselineValues]);
  const xRange = [0, endTick];
  const { toX, toY } = drawAxes(svg, { xRange, yRange, xTitle: "tick", yTitle: title });
  const [bottom, top] = yRange.map(toY);

  // The group has the opacity, so overlapping spans are no darker.
  const shading = appendShape(svg, "g", { fill: COLORS.faultShade, opacity: 0.15 });
  const visibleSpans = faultSpans.filter(([start]) => start < endTick);
  for (const [index, [start, end, label]] of visibleSpans.entries()) {
    const x = toX(start);
    const width = toX(Math.min(end ?? endTick, endTick)) - x;
    appendShape(shading, "rect", { x, y: top, width, height: bottom - top });
    appendShape(svg, "line", { x1: x, x2: x, y1: top, y2: bottom, stroke: COLORS.faultLine });
    if (hasFaultLabels) {
      const y = bottom - 4 - FAULT_LABEL_HEIGHT * (index % FAULT_LABEL_ROWS);
      appendFaultLabel(svg, label, { x, y, isLeftOfLine: start > 0.75 * endTick });
    }
  }
  for (const [index, value] of baselineValues.entries()) {
    appendBaseline(svg, index, { x1: toX(0), x2: toX(endTick), y: toY(value) });
  }
  appendShape(svg, "polyline", {
    points: points.map(([tick, value]) => `${toX(tick)},${toY(value)}`).join(" "),
    fill: "none",
    stroke: COLORS.curve,
    "stroke-width": 2,
  });
  if (cursorTick !== undefined) {
    const x = toX(cursorTick);
    appendShape(svg, "line", { x1: x, x2: x, y1: top, y2: bottom, stroke: COLORS.foreground });
  }
}

function drawBaselineLegend(parent, baselines) {
  parent.replaceChildren();
  for (const [index, [label, value]] of Object.entries(baselines).entries()) {
    const entry = appendElement(parent, "span");
    const swatch = appendShape(entry, "svg", { height: 4, "aria-hidden": true });
    appendBaseline(swatch, index, { x1: 0, x2: "100%", y: 2 });
    entry.append(`${label}: ${formatSignificant(value)}`);
  }
}

/** Draw each message position's normalized `entropy` as a bar, and its `error_rate` as a dot. */
function drawPositionStatistics(svg, positions, unit) {
  const { toX, toY } = drawAxes(svg, {
    xRange: [-0.5, Math.max(positions.length, 1) - 0.5],
    yRange: [0, 1],
    xTitle: unit,
    yTitle: "Entropy (bars) and error rate (dots)",
    formatY: formatPercent,
  });
  for (const [index, { entropy, error_rate: errorRate }] of positions.entries()) {
    const top = toY(Math.min(entropy, 1));
    appendShape(svg, "rect", {
      x: toX(index - BAR_WIDTH / 2),
      y: top,
      width: toX(BAR_WIDTH) - toX(0),
      height: toY(0) - top,
      fill: COLORS.bar,
    });
    if (errorRate > 0) {
      const center = { cx: toX(index), cy: toY(errorRate) };
      appendShape(svg, "circle", { ...center, r: 3.5, fill: COLORS.foreground });
    }
  }
}
