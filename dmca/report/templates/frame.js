// Colours, legends and axes that all figures share.

// The Okabe-Ito palette, for colour-blind readers, and two greys.
const COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const GREYS = { dark: "#777777", light: "#c4c4c4", grid: "#e4e4e4" };
const BLUE_RAMP = [
  [255, 255, 255],
  [158, 202, 225],
  [0, 114, 178],
  [6, 37, 79],
];
const ORANGE_RAMP = [
  [255, 255, 255],
  [253, 190, 133],
  [213, 94, 0],
  [102, 37, 6],
];
const LINE_HEIGHT = 14;
const textContext = Object.assign(createElement("canvas").getContext("2d"), {
  font: "12px system-ui, sans-serif",
});

const measureText = (text) => textContext.measureText(text).width;
const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);
const findMax = (values) => values.reduce((max, value) => Math.max(max, value), -Infinity);
const findMin = (values) => -findMax(values.map((value) => -value));
const getColor = (color) => GREYS[color] ?? COLORS[color % COLORS.length];

/** Return the colour of a value from 0 to 1 or, on the diverging scale, from -1 to 1. */
function interpolateColor(value, isSigned) {
  const [ramp, position] = [isSigned && value > 0 ? ORANGE_RAMP : BLUE_RAMP, 3 * Math.abs(value)];
  const index = Math.min(Math.floor(position), 2);
  return ramp[index].map(
    (channel, i) => channel + (position - index) * (ramp[index + 1][i] - channel),
  );
}

function fitText(text, maxWidth) {
  let length = MAX_NAME_LENGTH;
  while (length > 2 && measureText(truncateText(text, length)) > maxWidth) length--;
  return truncateText(text, length);
}

function createLabel(x, y, text, anchor = "middle", attributes = {}) {
  return createSvgElement(
    "text",
    { x, y, dy: "0.35em", "text-anchor": anchor, ...attributes },
    text,
  );
}

function createLine(x1, y1, x2, y2, stroke, attributes = {}) {
  return createSvgElement("line", { x1, y1, x2, y2, stroke, ...attributes });
}

function createLegend(entries) {
  return createElement(
    "div",
    { class: "legend" },
    entries.map((entry) => createElement("span", {}, entry)),
  );
}

const createSwatch = (color) =>
  createElement("i", { class: "swatch", style: `background: ${color}` });

function createColorScale(title, max, isSigned) {
  const stops = [-3, -2, -1, 0, 1, 2, 3]
    .slice(isSigned ? 0 : 3)
    .map((i) => `rgb(${interpolateColor(i / 3, isSigned)})`);
  const scale = createElement("i", {
    class: "scale",
    style: `background: linear-gradient(90deg, ${stops})`,
  });
  return [`${title}: ${formatNumber(isSigned ? -max : 0)}`, scale, formatNumber(max)];
}

/** Return the labels and separators of an axis, at positions from 0 to 1. */
function listTicks({ range, groups, sizes, names, is_integer }) {
  if (groups) {
    const total = sumValues(sizes);
    let end = 0;
    const ticks = groups.map((text, index) => {
      const size = sizes[index] / total;
      end += size;
      return { text, size, position: end - size / 2, end };
    });
    const wideTicks = ticks.filter(({ size }) => size >= 0.004);
    const nameTicks = (names ?? []).map((text, index) => ({
      text,
      position: (index + 0.5) / names.length,
    }));
    return {
      labels: nameTicks.length ? nameTicks : wideTicks,
      lines: wideTicks.map((tick) => tick.end),
    };
  }
  const [min, max] = range;
  const unit = 10 ** Math.floor(Math.log10((max - min) / 5));
  const step = Math.max(
    [1, 2, 5, 10].find((factor) => (max - min) / (factor * unit) <= 6) * unit,
    is_integer ? 1 : 0,
  );
  const labels = [];
  for (let index = Math.ceil(min / step); index * step <= max; index++) {
    labels.push({
      text: formatNumber(index * step + 0),
      position: (index * step - min) / (max - min),
    });
  }
  return { labels, lines: labels.map((label) => label.position) };
}

/** Of labels that overlap along `length` pixels, keep the one with the largest `size`. */
function removeOverlaps(labels, length, getExtent) {
  const kept = [];
  for (const label of labels.toSorted((a, b) => (b.size ?? 0) - (a.size ?? 0))) {
    const isClear = (other) =>
      Math.abs(other.position - label.position) * length >=
      (getExtent(label) + getExtent(other)) / 2;
    if (kept.every(isClear)) kept.push(label);
  }
  return kept;
}

/** A plot area with two axes: a canvas for the marks, under an SVG element for lines and text. */
class Frame {
  constructor(width, height, xAxis, yAxis, isYDown = false) {
    const [xTicks, yTicks] = [xAxis, yAxis].map(listTicks);
    const hasNames = xAxis.names?.length > 0;
    for (const label of [...xTicks.labels, ...yTicks.labels])
      label.text = fitText(label.text, width / 3);
    const getMargin = (labels) => 6 + findMax([0, ...labels.map(({ text }) => measureText(text))]);
    Object.assign(this, {
      xAxis,
      yAxis,
      isYDown,
      left: Math.ceil(getMargin(yTicks.labels)),
      top: 8,
      height,
    });
    this.width = width - this.left - 12;
    const bottom = this.top + height;
    this.svg = createSvgElement("svg", {
      width,
      height: bottom + (hasNames ? getMargin(xTicks.labels) : 20),
    });
    const style = `left: ${this.left}px; top: ${this.top}px; width: ${this.width}px; height: ${height}px`;
    const scale = devicePixelRatio;
    this.canvas = createElement("canvas", {
      width: Math.round(this.width * scale),
      height: Math.round(height * scale),
      style,
    });
    this.context = this.canvas.getContext("2d");
    this.context.setTransform(scale, 0, 0, scale, -this.left * scale, -this.top * scale);
    this.drawTicks(xTicks, yTicks, hasNames);
  }

  locateX = (position) => this.left + position * this.width;
  locateY = (position) => this.top + (this.isYDown ? position : 1 - position) * this.height;
  scaleX = (x) =>
    this.locateX((x - this.xAxis.range[0]) / (this.xAxis.range[1] - this.xAxis.range[0]));
  scaleY = (y) =>
    this.locateY((y - this.yAxis.range[0]) / (this.yAxis.range[1] - this.yAxis.range[0]));

  drawTicks(xTicks, yTicks, isRotated) {
    const { left, top, width, height, svg } = this;
    const hasFewGroups = this.isYDown && xTicks.lines.length + yTicks.lines.length <= 24;
    const [right, bottom, stroke] = [left + width, top + height, hasFewGroups ? "#0007" : "#0002"];
    svg.append(
      createSvgElement("rect", {
        x: left,
        y: top,
        width,
        height,
        fill: "none",
        stroke: GREYS.light,
      }),
    );
    for (const x of xTicks.lines.map(this.locateX))
      svg.append(createLine(x, top, x, bottom, stroke));
    for (const y of yTicks.lines.map(this.locateY))
      svg.append(createLine(left, y, right, y, stroke));
    for (const { text, position } of removeOverlaps(yTicks.labels, height, () => LINE_HEIGHT - 2)) {
      svg.append(createLabel(left - 4, this.locateY(position), text, "end"));
    }
    const getExtent = ({ text }) => (isRotated ? LINE_HEIGHT - 2 : measureText(text) + 4);
    for (const { text, position } of removeOverlaps(xTicks.labels, width, getExtent)) {
      const x = this.locateX(position);
      const rotation = { transform: `rotate(-90 ${x} ${bottom + 4})` };
      svg.append(
        isRotated
          ? createLabel(x, bottom + 4, text, "end", rotation)
          : createLabel(x, bottom + 11, text),
      );
    }
  }

  drawPoint(x, y, radius) {
    this.context.beginPath();
    this.context.arc(this.scaleX(x), this.scaleY(y), radius, 0, 2 * Math.PI);
    this.context.fill();
  }

  listElements() {
    const createTitle = ({ title }) =>
      title && createElement("div", { class: "axis-title" }, title);
    const plot = createElement("div", { class: "plot" }, this.canvas, this.svg);
    return [
      createTitle({ title: this.yAxis.title && `${this.isYDown ? "↓" : "↑"} ${this.yAxis.title}` }),
      plot,
      createTitle(this.xAxis),
    ];
  }
}
