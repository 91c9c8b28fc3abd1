// The tracked objects on the map: a footprint per parked object, and an arrow per moving one.

const MIN_TRACK_PIXELS_PER_METER = 0.5; // At a smaller scale, the tracks would only hide the photos.
const ARROWHEAD_LENGTH_PX = 7;
const PARKED_FOOTPRINTS = DATA.tracks.parked.map((corners) => corners.map(projectLocation));
const MOVING_POLYLINES = DATA.tracks.moving.map((locations) => locations.map(projectLocation));

function drawTracks(context, map) {
  if (map.pixelsPerMeter < MIN_TRACK_PIXELS_PER_METER) return;
  const parkedColor = getThemeColor("parked");
  const movingColor = getThemeColor("moving");
  Object.assign(context, { fillStyle: `${parkedColor}90`, strokeStyle: parkedColor, lineWidth: 1.2 });
  for (const corners of PARKED_FOOTPRINTS) {
    context.beginPath();
    for (const corner of corners) context.lineTo(...map.toScreen(corner));
    context.closePath();
    context.fill();
    context.stroke();
  }
  Object.assign(context, { fillStyle: movingColor, strokeStyle: movingColor, lineWidth: 1.8 });
  for (const points of MOVING_POLYLINES) {
    const pixels = points.map((point) => map.toScreen(point));
    context.beginPath();
    for (const pixel of pixels) context.lineTo(...pixel);
    context.stroke();
    context.fill(createTrackEndPath(pixels));
  }
}

/** Return an arrowhead at the last of `pixels`, or a dot for an object that only one photo shows. */
function createTrackEndPath(pixels) {
  const [x, y] = pixels.at(-1);
  const path = new Path2D();
  if (pixels.length === 1) {
    path.arc(x, y, 2.5, 0, 2 * Math.PI);
    return path;
  }
  const [previousX, previousY] = pixels.at(-2);
  const angle = Math.atan2(y - previousY, x - previousX);
  for (const offset of [0, 2.4, -2.4]) {
    const radius = ARROWHEAD_LENGTH_PX * (offset ? 0.8 : 1);
    path.lineTo(x + radius * Math.cos(angle + offset), y + radius * Math.sin(angle + offset));
  }
  return path;
}
