// A two-dimensional layout of a nearest-neighbour graph, by stochastic gradient descent on the
// objective of LargeVis and UMAP: neighbours attract each other, and random pairs repel.

const EPOCH_COUNT = 80;
const NEGATIVE_SAMPLE_COUNT = 2;
const REPULSION = 3;
const SOFTENING = 0.1; // bounds the step between close points
const INITIAL_EXTENT = 10;
const CLUSTER_COLORS = [
  ...COLORS,
  ...[
    "#8c564b",
    "#7b3fbf",
    "#b5c400",
    "#e6194b",
    "#8a8a8a",
    "#3fe0d0",
    "#f032e6",
    "#1b5e20",
    "#ffbb99",
    "#1a237e",
  ],
];

// A linear congruential generator, so that the picture is the same each time.
const advanceState = (state) => (Math.imul(state, 1664525) + 1013904223) | 0;

function runEpoch(x, y, neighbors, rate, seed) {
  let state = seed;
  for (let i = 0; i < x.length; i++) {
    let [xi, yi] = [x[i], y[i]];
    for (const j of neighbors[i]) {
      if (j === i) continue;
      const attraction = (2 * rate) / (1 + (xi - x[j]) ** 2 + (yi - y[j]) ** 2);
      const stepX = attraction * (xi - x[j]),
        stepY = attraction * (yi - y[j]);
      x[j] += stepX;
      y[j] += stepY;
      xi -= stepX;
      yi -= stepY;
      for (let sample = 0; sample < NEGATIVE_SAMPLE_COUNT; sample++) {
        state = advanceState(state);
        const other = ((state >>> 16) * x.length) >>> 16;
        const dx = xi - x[other],
          dy = yi - y[other];
        const squaredDistance = dx * dx + dy * dy;
        const repulsion =
          (REPULSION * rate) / ((SOFTENING + squaredDistance) * (1 + squaredDistance));
        xi += repulsion * dx;
        yi += repulsion * dy;
      }
    }
    [x[i], y[i]] = [xi, yi];
  }
}

function computeLayout({ points, neighbors }) {
  const scale = INITIAL_EXTENT / Math.max(findMax(points.flat()), 1);
  // The offsets separate equal points.
  const [x, y] = [0, 1].map((axis) =>
    Float64Array.from(points, (point, i) => scale * point[axis] + 0.1 * Math.sin((axis + 1) * i)),
  );
  for (let epoch = 0; epoch < EPOCH_COUNT; epoch++)
    runEpoch(x, y, neighbors, 0.5 * (1 - epoch / EPOCH_COUNT), epoch);
  return [[...x], [...y]];
}

/** Beyond the palette, hues follow the golden angle. The numbers identify the clusters. */
function getClusterColor(cluster) {
  return (
    CLUSTER_COLORS[cluster] ?? `hsl(${(137.5 * cluster) % 360} 60% ${[35, 50, 65][cluster % 3]}%)`
  );
}

function drawEmbedding(figure, width) {
  const [x, y] = (figure.layout ??= computeLayout(figure));
  const [xAxis, yAxis] = [x, y].map((values) => ({
    range: padRange(values),
    groups: [],
    sizes: [],
  }));
  const frame = new Frame(width, Math.min(0.85 * width, 400), xAxis, yAxis);
  frame.context.globalAlpha = 0.75;
  figure.labels.forEach((cluster, i) => {
    frame.context.fillStyle = getClusterColor(cluster);
    frame.drawPoint(x[i], y[i], x.length > 500 ? 2 : 3.5);
  });
  const labelPoints = [];
  const members = Map.groupBy(figure.labels.keys(), (i) => figure.labels[i]);
  for (const [cluster, indices] of [...members].sort(([a], [b]) => a - b)) {
    const center = findCentralPoint(indices, x, y);
    const [left, top] = [frame.scaleX(x[center]), frame.scaleY(y[center])];
    const labelWidth = measureText(String(cluster)) + 5;
    if (
      labelPoints.some(
        ([a, b]) => Math.abs(a - left) < labelWidth && Math.abs(b - top) < LINE_HEIGHT,
      )
    )
      continue;
    labelPoints.push([left, top]);
    frame.svg.append(
      createSvgClusterLink(
        figure.domain,
        cluster,
        createLabel(left, top, cluster, "middle", { class: "outlined" }),
      ),
    );
  }
  return frame.listElements();
}

/** Return the index of the point that is nearest to the median, which may lie between groups. */
function findCentralPoint(indices, x, y) {
  const [medianX, medianY] = [x, y].map(
    (values) => indices.map((i) => values[i]).sort((a, b) => a - b)[indices.length >> 1],
  );
  const distances = indices.map((i) => Math.hypot(x[i] - medianX, y[i] - medianY));
  return indices[distances.indexOf(findMin(distances))];
}
