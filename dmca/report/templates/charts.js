// Figures. Each is drawn at the width that it has in the page, so its text is never scaled.

function padRange(values) {
  const [min, max] = values.length ? [findMin(values), findMax(values)] : [0, 0];
  const margin = 0.05 * (max - min) || 1;
  return [min - margin, max + margin];
}

function drawSeries(frame, { mark, x, y }, radius) {
  const { context, scaleX, scaleY } = frame;
  if (mark === "bars") {
    y.forEach((value, i) =>
      context.fillRect(
        scaleX(x[i]),
        scaleY(value),
        scaleX(x[i + 1]) - scaleX(x[i]),
        scaleY(0) - scaleY(value),
      ),
    );
    return;
  }
  y.forEach((value, i) => frame.drawPoint(x[i], value, radius));
  if (mark === "line") {
    context.beginPath();
    y.forEach((value, i) => context.lineTo(scaleX(x[i]), scaleY(value)));
    context.stroke();
  }
}

function drawChart({ x, y, series, rule, labels = [], height = 200 }, width) {
  const [xValues, yValues] = ["x", "y"].map((key) => series.flatMap((each) => each[key]));
  const xAxis = { range: padRange(xValues.concat(rule?.x ?? [])), ...x };
  const frame = new Frame(width, height, xAxis, { range: padRange(yValues), ...y });
  const legend = [];
  series.forEach((each, index) => {
    frame.context.fillStyle = frame.context.strokeStyle = getColor(each.color ?? index);
    drawSeries(frame, each, xValues.length > 1000 ? 1.5 : 2.5);
    if (series.length > 1)
      legend.push([createSwatch(getColor(each.color ?? index)), createText(each.name)]);
  });
  for (const [cluster, x, y] of labels) {
    frame.svg.append(
      createSvgClusterLink(
        "snp",
        cluster,
        createLabel(frame.scaleX(x), frame.scaleY(y) - 8, cluster),
      ),
    );
  }
  if (rule) {
    const left = frame.scaleX(rule.x);
    const isRight = left > width / 2;
    frame.svg.append(
      createLine(left, frame.top, left, frame.top + height, COLORS[1], {
        "stroke-dasharray": "4 3",
      }),
      createLabel(left + (isRight ? -5 : 5), frame.top + 10, rule.text, isRight ? "end" : "start", {
        class: "outlined",
      }),
    );
  }
  return [frame.listElements(), createLegend(legend)];
}

function createSvgClusterLink(domain, cluster, ...children) {
  const title = createSvgElement("title", {}, formatGroup(domain, cluster));
  return createSvgElement(
    "a",
    { href: formatRoute({ view: "cluster", domain, cluster }) },
    title,
    children,
  );
}

function drawMatrix({ rows, columns, levels, level_count, max, is_signed }, width) {
  const frame = new Frame(
    width,
    Math.max(Math.min(0.85 * width, 420), LINE_HEIGHT * rows.names.length),
    columns,
    rows,
    true,
  );
  const image = new ImageData(levels[0].length, levels.length);
  const values = levels.flat();
  const colors = new Map(
    [...new Set(values)].map((level) => [
      level,
      [...interpolateColor(level / level_count, is_signed), 255],
    ]),
  );
  values.forEach((level, index) => image.data.set(colors.get(level), 4 * index));
  Object.assign(frame.canvas, { width: image.width, height: image.height });
  frame.canvas.style.imageRendering = image.width < frame.width ? "pixelated" : "auto";
  frame.context.putImageData(image, 0, 0);
  const title = is_signed ? "mean, in standard deviations" : "weight, relative to the mean";
  return [frame.listElements(), createLegend([createColorScale(title, max, is_signed)])];
}

function drawAlignment({ domains, clusters, edges, is_signed }, width) {
  const [yAxis, xAxis] = clusters.map((groups, side) => {
    return {
      title: `clusters of ${domains[side]}`,
      groups: groups.map(String),
      sizes: groups.map(() => 1),
      range: [0, groups.length],
    };
  });
  const frame = new Frame(
    width,
    Math.max(Math.min(0.85 * width, 420), LINE_HEIGHT * clusters[0].length),
    xAxis,
    yAxis,
    true,
  );
  const [cellWidth, cellHeight] = [
    frame.width / clusters[1].length,
    frame.height / clusters[0].length,
  ];
  const max = findMax([0, ...edges.map((edge) => edge.strength)]);
  for (const { cluster_a, cluster_b, strength, significant, direction = 1 } of edges) {
    const [x, y] = [
      frame.scaleX(clusters[1].indexOf(cluster_b)),
      frame.scaleY(clusters[0].indexOf(cluster_a)),
    ];
    frame.context.fillStyle = `rgb(${interpolateColor((direction * strength) / max, is_signed)})`;
    frame.context.fillRect(x, y, cellWidth, cellHeight);
    const dot = {
      cx: x + cellWidth / 2,
      cy: y + cellHeight / 2,
      r: 3,
      fill: "white",
      stroke: "black",
    };
    if (significant) frame.svg.append(createSvgElement("circle", dot));
  }
  const legend = [
    createColorScale(is_signed ? "direction × strength" : "strength", max, is_signed),
  ];
  if (edges.some((edge) => edge.significant))
    legend.push([createElement("i", { class: "dot" }), "significant"]);
  return [frame.listElements(), createLegend(legend)];
}

function getEdgeStyle({ significant, direction }, isSigned) {
  if (significant === false)
    return { name: "not significant", stroke: GREYS.dark, "stroke-dasharray": "4 3" };
  const name = significant ? "significant" : "untested";
  if (!isSigned) return { name, stroke: COLORS[0] };
  return {
    name: `${name}, ${direction > 0 ? "above" : "below"} expectation`,
    stroke: COLORS[direction > 0 ? 1 : 0],
  };
}

function drawGraph({ domains, clusters, edges, is_signed }, width) {
  const rowCount = Math.max(...clusters.map((each) => each.length));
  const height = rowCount * Math.max(LINE_HEIGHT + 2, Math.min(40, 400 / rowCount));
  const [left, right] = [0.33 * width, 0.67 * width];
  const locateY = (side, cluster) =>
    20 + ((clusters[side].indexOf(cluster) + 0.5) * height) / clusters[side].length;
  const svg = createSvgElement("svg", { width, height: height + 20 });
  const [max, legend] = [findMax(edges.map((edge) => edge.strength)), new Map()];
  for (const edge of edges.toReversed()) {
    const [y0, y1, { name, ...style }] = [
      locateY(0, edge.cluster_a),
      locateY(1, edge.cluster_b),
      getEdgeStyle(edge, is_signed),
    ];
    const d = `M${left} ${y0} C${width / 2} ${y0} ${width / 2} ${y1} ${right} ${y1}`;
    svg.append(
      createSvgElement("path", {
        d,
        fill: "none",
        opacity: 0.7,
        "stroke-width": 0.6 + (6 * edge.strength) / max,
        ...style,
      }),
    );
    legend.set(name, [createSwatch(style.stroke), name]);
  }
  domains.forEach((domain, side) => {
    const [x, anchor] = side ? [right + 4, "start"] : [left - 4, "end"];
    svg.append(createLabel(x, 8, fitText(domain, left - 12), anchor, { "font-weight": "bold" }));
    for (const cluster of clusters[side]) {
      const members = getCluster(domain, cluster)?.top_members.slice(0, 2) ?? [];
      const text = fitText(`${cluster}: ${members.map((name) => `“${name}”`).join(" ")}`, left - 6);
      svg.append(
        createSvgClusterLink(domain, cluster, createLabel(x, locateY(side, cluster), text, anchor)),
      );
    }
  });
  return [createElement("div", { class: "plot" }, svg), createLegend([...legend.values()])];
}

/** Return a figure that is drawn again whenever its width changes. */
function createFigure(figure) {
  const draw = {
    chart: drawChart,
    matrix: drawMatrix,
    alignment: drawAlignment,
    graph: drawGraph,
    embedding: drawEmbedding,
  }[figure.type];
  const body = createElement("div");
  let drawnWidth = 0;
  const redraw = () => {
    const width = body.clientWidth;
    if (!width || width === drawnWidth) return;
    drawnWidth = width;
    body.replaceChildren(createElement("div", {}, draw(figure, width)));
  };
  const caption = createElement(
    "figcaption",
    {},
    createElement("b", {}, figure.title),
    figure.caption,
  );
  return { element: createElement("figure", { "data-type": figure.type }, caption, body), redraw };
}
