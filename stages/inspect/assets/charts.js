// Line charts for the evaluations tab and the training tab.

const CHART_LAYOUT = { width: 440, height: 220, left: 46, right: 14, top: 10, bottom: 34 };
const MAX_POINT_MARKERS = 40; // A longer series has a marker on its last point only.

const formatNumber = (value) => value.toLocaleString("en", { maximumSignificantDigits: 6 });
const getSeriesColor = (index) => PALETTE[index % PALETTE.length];

function computeLinearTicks(min, max) {
  const step = roundUpStep((max - min || Math.abs(max) || 1) / 5);
  const ticks = [];
  for (let index = Math.floor(min / step); index <= Math.ceil(max / step) || ticks.length < 2; index++) ticks.push(index * step);
  return ticks;
}

function computeLogTicks(min, max) {
  const factors = max / min > 1000 ? [1] : [1, 2, 5];
  const ticks = [];
  for (let exponent = Math.floor(Math.log10(min)); exponent <= Math.ceil(Math.log10(max)); exponent++) {
    ticks.push(...factors.map((factor) => factor * 10 ** exponent));
  }
  return ticks.slice(ticks.findLastIndex((tick) => tick <= min), ticks.findIndex((tick) => tick >= max) + 1);
}

/** Return `ticks` that enclose `values`, and `toPixel`, which maps their range to `startPx` through `endPx`. */
function createAxis(values, startPx, endPx, isLogScale) {
  const transform = isLogScale ? Math.log10 : (value) => value;
  const ticks = (isLogScale ? computeLogTicks : computeLinearTicks)(Math.min(...values), Math.max(...values));
  const first = transform(ticks[0]);
  const last = transform(ticks.at(-1));
  return { ticks, toPixel: (value) => startPx + ((endPx - startPx) * (transform(value) - first)) / (last - first) };
}

function createSeriesShapes({ name, points }, index, xAxis, yAxis) {
  const color = getSeriesColor(index);
  const polyline = createSvg("polyline", {
    points: points.map(([x, y]) => `${xAxis.toPixel(x)},${yAxis.toPixel(y)}`).join(" "),
    stroke: color,
    "stroke-dasharray": index < PALETTE.length ? "none" : "5 4",
  });
  const markers = (points.length > MAX_POINT_MARKERS ? points.slice(-1) : points).map(([x, y]) => {
    const tooltip = createSvg("title", {}, `${name}: ${formatNumber(y)} at ${formatNumber(x)}`);
    return createSvg("circle", { cx: xAxis.toPixel(x), cy: yAxis.toPixel(y), r: 2.5, fill: color }, tooltip);
  });
  return [polyline, ...markers];
}

/** Return a chart of `series`, a list of {name, points} colored by index, or null if there are no points. */
function createLineChart(title, xLabel, series, { allowsLogScale = false } = {}) {
  const finiteSeries = series.map(({ name, points }) => ({ name, points: points.filter((point) => point.every(Number.isFinite)) }));
  const allPoints = finiteSeries.flatMap(({ points }) => points);
  if (!allPoints.length) return null;
  const yValues = allPoints.map(([, y]) => y);
  const isLogScale = allowsLogScale && Math.min(...yValues) > 0 && Math.max(...yValues) > 5 * Math.min(...yValues);
  const { width, height, left, right, top, bottom } = CHART_LAYOUT;
  const xAxis = createAxis(allPoints.map(([x]) => x), left, width - right, false);
  const yAxis = createAxis(yValues, height - bottom, top, isLogScale);
  const createLabel = (x, y, anchor, text) => createSvg("text", { x, y, "text-anchor": anchor }, text);
  const chart = createSvg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    yAxis.ticks.map(yAxis.toPixel).map((y) => createSvg("line", { x1: left, x2: width - right, y1: y, y2: y })),
    yAxis.ticks.map((tick) => createLabel(left - 6, yAxis.toPixel(tick) + 3, "end", formatNumber(tick))),
    xAxis.ticks.map((tick) => createLabel(xAxis.toPixel(tick), height - bottom + 14, "middle", formatNumber(tick))),
    createLabel((left + width - right) / 2, height - 4, "middle", xLabel),
    finiteSeries.flatMap((line, index) => createSeriesShapes(line, index, xAxis, yAxis)),
  );
  return createHtml("figure", {}, createHtml("figcaption", {}, isLogScale ? `${title}, log scale` : title), chart);
}

function createChartGroup(seriesNames, charts) {
  const legendEntries = seriesNames.map((name, index) => {
    const swatch = createHtml("i", { class: "dot", style: `background: ${getSeriesColor(index)}` });
    return createHtml("span", {}, swatch, name, index >= PALETTE.length && " (dashed)");
  });
  return [createHtml("p", { class: "legend" }, legendEntries), createHtml("div", { class: "charts" }, charts)];
}

function initEvaluationsTab() {
  document.querySelectorAll(".drift").forEach((container, index) => {
    const { metrics, rows } = DATA.evaluations[index];
    const charts = Object.entries(metrics).map(([key, { label, unit, better }]) => {
      const series = rows.map(({ name, drift }) => ({
        name,
        points: (drift[key] ?? []).map(({ distance_m, value }) => [distance_m, value]),
      }));
      return createLineChart(`${label}${unit && ` (${unit})`}, ${better} is better`, "meters from the start", series);
    });
    if (!charts.some(Boolean)) return;
    container.append(createHtml("h3", {}, "Drift over distance"), ...createChartGroup(rows.map((row) => row.name), charts));
  });
}

function initTrainingTab() {
  const phases = DATA.runs.flatMap((run) => run.phases);
  const keys = new Set(phases.flatMap((phase) => Object.keys(phase.series)));
  const charts = [...keys].map((key) => {
    const series = phases.map((phase) => ({ name: phase.name, points: phase.series[key] ?? [] }));
    if (key === "psnr") return createLineChart("Validation PSNR (dB)", "step", series);
    return createLineChart(`${key} loss`, "step", series, { allowsLogScale: true });
  });
  getElement("curves")?.append(...createChartGroup(phases.map((phase) => phase.name), charts));
}
