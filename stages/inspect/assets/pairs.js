// The pairs tab: targets above their references, and both on a map.

const SECONDS_PER_UNIT = { day: 86400, hour: 3600, minute: 60 };

function formatDuration(seconds) {
  if (!Number.isFinite(seconds)) return "an unknown time";
  const [unit, unitSeconds] = Object.entries(SECONDS_PER_UNIT).find(([, value]) => seconds >= value) ?? ["second", 1];
  return formatCount(Math.round(seconds / unitSeconds), unit);
}

function createImageRow(title, images) {
  const figures = images.map(({ image, name }) => createFigure(image, name));
  return [createHtml("h3", {}, title), createHtml("div", { class: "image-row" }, figures)];
}

function createPairCard(pair) {
  const targetPoints = pair.target_locations.map(projectLocation);
  const referencePoints = pair.reference_locations.map(projectLocation);
  const map = new StreetMap(createHtml("canvas"), [...targetPoints, ...referencePoints]);
  map.drawOverlay = (context) => {
    for (const point of referencePoints) map.drawRing(context, point);
    map.drawPolyline(context, targetPoints, getThemeColor("text"), 3);
    map.drawDisk(context, targetPoints[0], 5, getThemeColor("text"));
  };
  const mapColumn = createHtml(
    "div",
    {},
    createHtml("h2", {}, `${formatDuration(pair.gap_s)} apart`),
    createHtml("p", { class: "muted" }, "Line: targets. Rings: references."),
    map.canvas,
  );
  const imageColumn = createHtml(
    "div",
    {},
    createImageRow(`Targets: ${formatCount(targetPoints.length, pair.is_clip ? "clip frame" : "photo")}`, pair.targets),
    createImageRow(`References: ${formatCount(referencePoints.length, "photo")}`, pair.references),
  );
  return createHtml("article", { class: "card pair" }, mapColumn, imageColumn);
}

function initPairsTab() {
  getElement("pair-list").append(...DATA.pairs.map(createPairCard));
}
