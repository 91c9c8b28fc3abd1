// A canvas map of the photos. The base layer is cached per viewport, and `drawOverlay` draws on top of it.

const CLICK_RADIUS_PX = 12;
const MIN_DRAG_PX = 4;

class StreetMap {
  hiddenDateIndices = new Set();
  drawOverlay = () => {};
  width = 0;
  height = 0;
  #baseLayer = null;
  #visibleIndices = [];
  #isDrawRequested = false;

  /** The initial viewport contains `points`. */
  constructor(canvas, points, layers = { orthophoto: true }) {
    this.canvas = canvas;
    this.points = points;
    this.layers = layers;
    new ResizeObserver(() => {
      if (!canvas.clientWidth) return;
      this.width = canvas.clientWidth;
      this.height = canvas.clientHeight;
      if (this.center) this.invalidate();
      else this.fitPoints();
    }).observe(canvas);
    orthophotoLoaded.then(() => this.invalidate());
  }

  get pixelsPerMeter() {
    return this.scale * getMercatorScale(this.center[1]);
  }

  toScreen([x, y]) {
    return [(x - this.center[0]) * this.scale + this.width / 2, (y - this.center[1]) * this.scale + this.height / 2];
  }

  toMapPoint([x, y]) {
    return [(x - this.width / 2) / this.scale + this.center[0], (y - this.height / 2) / this.scale + this.center[1]];
  }

  isInViewport(point) {
    const [x, y] = this.toScreen(point);
    return x >= 0 && y >= 0 && x < this.width && y < this.height;
  }

  fitPoints(points = this.points) {
    this.points = points;
    if (!this.width) return;
    if (!points.length) return this.setViewport([0, 0], 1);
    const [west, east] = computeBounds(points, 0);
    const [north, south] = computeBounds(points, 1);
    const margin = (this.layers.coverage ? 2 * DATA.max_photo_distance_m : 20) * getMercatorScale(north);
    const scale = 0.92 * Math.min(this.width / (east - west + margin), this.height / (south - north + margin));
    this.setViewport([(west + east) / 2, (north + south) / 2], scale);
  }

  /** `scale` is in pixels per map unit. */
  setViewport(center, scale = this.scale) {
    this.center = center;
    this.scale = scale;
    this.invalidate();
  }

  /** Multiply the scale by `factor`. The point at `anchorPixel` does not move. */
  zoomBy(factor, anchorPixel = [this.width / 2, this.height / 2]) {
    const scale = Math.max(1e-5, Math.min(200, this.scale * factor));
    const anchor = this.toMapPoint(anchorPixel);
    this.setViewport(anchor.map((value, axis) => value + ((this.center[axis] - value) * this.scale) / scale), scale);
  }

  /** Return the index of the photo at `pixel`, or undefined if there is none. */
  findPhotoIndex(pixel) {
    const points = this.#visibleIndices.map((index) => PHOTO_POINTS[index]);
    return this.#visibleIndices[findNearestIndex(points, this.toMapPoint(pixel), CLICK_RADIUS_PX / this.scale)];
  }

  /** Discard the cached base layer, and draw again. */
  invalidate() {
    this.#baseLayer = null;
    this.requestDraw();
  }

  requestDraw() {
    if (this.#isDrawRequested || !this.center || !this.width) return;
    this.#isDrawRequested = true;
    requestAnimationFrame(() => {
      this.#isDrawRequested = false;
      this.draw();
    });
  }

  draw() {
    this.#baseLayer ??= this.#renderBaseLayer();
    const context = this.#resetCanvas(this.canvas);
    context.drawImage(this.#baseLayer, 0, 0, this.width, this.height);
    this.drawOverlay(context);
    drawScaleBar(context, this);
  }

  drawPolyline(context, points, color, width) {
    context.beginPath();
    for (const point of points) context.lineTo(...this.toScreen(point));
    Object.assign(context, { strokeStyle: getThemeColor("card"), lineWidth: width + 2 }).stroke();
    Object.assign(context, { strokeStyle: color, lineWidth: width }).stroke();
  }

  drawDisk(context, point, radius, fillColor, outlineColor = getThemeColor("card")) {
    context.beginPath();
    context.arc(...this.toScreen(point), radius, 0, 2 * Math.PI);
    Object.assign(context, { fillStyle: fillColor, strokeStyle: outlineColor, lineWidth: 2 }).fill();
    context.stroke();
  }

  /** Draw a ring around `point`, with `label` at an offset in pixels. */
  drawRing(context, point, label = "", [offsetX, offsetY] = [0, 0]) {
    const [x, y] = this.toScreen(point);
    const color = getThemeColor("text");
    this.drawDisk(context, point, 10, "transparent");
    this.drawDisk(context, point, 8, "transparent", color);
    Object.assign(context, { fillStyle: color, strokeStyle: getThemeColor("card"), lineWidth: 4, font: "bold 12px sans-serif" });
    context.strokeText(label, x + offsetX, y + offsetY);
    context.fillText(label, x + offsetX, y + offsetY);
  }

  /** Draw a camera with its field of view. `heading` and `hfov` are in degrees. */
  drawCamera(context, point, heading, hfov) {
    const [x, y] = this.toScreen(point);
    const startAngle = (heading - 90 - hfov / 2) * RADIANS_PER_DEGREE;
    context.beginPath();
    context.moveTo(x, y);
    context.arc(x, y, hfov === 360 ? 20 : 40, startAngle, startAngle + hfov * RADIANS_PER_DEGREE);
    Object.assign(context, { fillStyle: getThemeColor("camera"), globalAlpha: 0.5 }).fill();
    context.globalAlpha = 1;
    this.drawDisk(context, point, 6, getThemeColor("camera"), "#1c2128");
  }

  #resetCanvas(canvas) {
    canvas.width = this.width * devicePixelRatio;
    canvas.height = this.height * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    return Object.assign(context, { lineJoin: "round", lineCap: "round" });
  }

  #renderBaseLayer() {
    const context = this.#resetCanvas(createHtml("canvas"));
    const margin = DATA.max_photo_distance_m * this.pixelsPerMeter;
    const [west, north] = this.toMapPoint([-margin, -margin]);
    const [east, south] = this.toMapPoint([this.width + margin, this.height + margin]);
    this.#visibleIndices = [];
    PHOTO_POINTS.forEach(([x, y], index) => {
      const isInside = x > west && x < east && y > north && y < south;
      if (isInside && !this.hiddenDateIndices.has(PHOTOS.date_index[index])) this.#visibleIndices.push(index);
    });
    if (this.layers.coverage) drawCoverage(context, this, this.#visibleIndices.filter(hasDepth));
    if (this.layers.orthophoto) drawOrthophoto(context, this);
    if (this.layers.tracks) drawTracks(context, this);
    const drawPhotos = this.#visibleIndices.length > MAX_DETAILED_MARKERS ? drawPhotoDots : drawPhotoMarkers;
    drawPhotos(context, this, this.#visibleIndices);
    return context.canvas;
  }
}

/** Return the minimum and the maximum of `points` along `axis`. There may be too many for spread arguments. */
function computeBounds(points, axis) {
  return points.reduce(([min, max], point) => [Math.min(min, point[axis]), Math.max(max, point[axis])], [Infinity, -Infinity]);
}

const getEventPixel = (event) => [event.offsetX, event.offsetY];

/** Pan `map` by dragging and zoom it with the wheel. `onClick` receives the pixel of a press without a drag. */
function enablePanAndZoom(map, onClick) {
  let gesture = null;
  map.canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    gesture = { startPixel: getEventPixel(event), startCenter: map.center, isDrag: false };
    map.canvas.setPointerCapture(event.pointerId);
  });
  map.canvas.addEventListener("pointermove", (event) => {
    if (!gesture) return;
    const offset = getEventPixel(event).map((value, axis) => value - gesture.startPixel[axis]);
    gesture.isDrag ||= Math.hypot(...offset) > MIN_DRAG_PX;
    if (gesture.isDrag) map.setViewport(gesture.startCenter.map((value, axis) => value - offset[axis] / map.scale));
  });
  map.canvas.addEventListener("pointerup", (event) => {
    if (gesture && !gesture.isDrag) onClick(getEventPixel(event));
    gesture = null;
  });
  map.canvas.addEventListener("pointercancel", () => (gesture = null));
  const onWheel = (event) => {
    event.preventDefault();
    map.zoomBy(Math.exp(-event.deltaY / (event.deltaMode ? 12 : 400)), getEventPixel(event));
  };
  map.canvas.addEventListener("wheel", onWheel, { passive: false });
}
