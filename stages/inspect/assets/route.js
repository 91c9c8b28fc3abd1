// A route that the user draws on the map and downloads as GeoJSON.

const MAX_SEGMENT_SAMPLES = 200; // points per segment at which coverage is tested

class RouteEditor {
  // Each waypoint has its `point`, and the `lengthM` and `uncoveredM` of the segment that ends at it.
  #waypoints = [];

  constructor(map) {
    this.map = map;
    getElement("route-undo").addEventListener("click", () => this.#setWaypoints(this.#waypoints.slice(0, -1)));
    getElement("route-clear").addEventListener("click", () => this.#setWaypoints([]));
    getElement("route-save").addEventListener("click", () => this.#downloadRoute());
    this.#setWaypoints([]);
  }

  addWaypoint(point) {
    const previousPoint = this.#waypoints.at(-1)?.point;
    const lengthM = previousPoint ? computeGroundDistance(previousPoint, point) : 0;
    if (previousPoint && !lengthM) return;
    const uncoveredM = lengthM && lengthM * computeUncoveredFraction(previousPoint, point);
    this.#setWaypoints([...this.#waypoints, { point, lengthM, uncoveredM }]);
  }

  drawRoute(context) {
    const points = this.#waypoints.map((waypoint) => waypoint.point);
    const color = getThemeColor("text");
    this.map.drawPolyline(context, points, color, 3);
    points.forEach((point, index) => {
      this.map.drawDisk(context, point, index ? 4 : 6, getThemeColor(index ? "card" : "success"), color);
    });
  }

  #setWaypoints(waypoints) {
    this.#waypoints = waypoints;
    const lengthM = waypoints.reduce((sum, waypoint) => sum + waypoint.lengthM, 0);
    const uncoveredM = waypoints.reduce((sum, waypoint) => sum + waypoint.uncoveredM, 0);
    getElement("route-summary").textContent = `${formatCount(waypoints.length, "point")}, ${formatDistance(lengthM)}`;
    getElement("route-gap").textContent =
      `About ${formatDistance(uncoveredM)} of the route has no photo with depth within ${DATA.max_photo_distance_m} m.`;
    getElement("route-gap").hidden = !uncoveredM;
    getElement("route-save").disabled = waypoints.length < 2;
    getElement("route-undo").disabled = !waypoints.length;
    getElement("route-clear").disabled = !waypoints.length;
    this.map.requestDraw();
  }

  #downloadRoute() {
    const coordinates = this.#waypoints.map(({ point }) => unprojectPoint(point).reverse().map((degrees) => +degrees.toFixed(7)));
    const feature = { type: "Feature", properties: {}, geometry: { type: "LineString", coordinates } };
    const href = `data:application/geo+json,${encodeURIComponent(`${JSON.stringify(feature)}\n`)}`;
    createHtml("a", { href, download: "route.geojson" }).click();
  }
}

/** Return the fraction of the segment from `start` to `end` that has no photo with depth nearby. */
function computeUncoveredFraction(start, end) {
  const radius = DATA.max_photo_distance_m * getMercatorScale(start[1]);
  const isInBounds = (point, axis) =>
    Math.abs(2 * point[axis] - start[axis] - end[axis]) <= Math.abs(end[axis] - start[axis]) + 2 * radius;
  const candidates = PHOTO_POINTS.filter((point, index) => hasDepth(index) && isInBounds(point, 0) && isInBounds(point, 1));
  const sampleCount = Math.min(MAX_SEGMENT_SAMPLES, Math.ceil(computeGroundDistance(start, end)));
  let uncoveredCount = 0;
  for (let step = 0.5; step < sampleCount; step++) {
    const sample = start.map((value, axis) => value + ((end[axis] - value) * step) / sampleCount);
    if (findNearestIndex(candidates, sample, radius) < 0) uncoveredCount++;
  }
  return uncoveredCount / sampleCount;
}
