// The photo markers and the scale bar of a map.

const MAX_DETAILED_MARKERS = 2500; // With more photos in view, each one is a dot.

/** Write one dot per photo directly into an image, which is many times faster than drawing paths. */
function drawPhotoDots(context, map, photoIndices) {
  const dotSize = photoIndices.length > 8 * MAX_DETAILED_MARKERS ? 1.5 : 3;
  const image = new ImageData(Math.ceil(map.width / dotSize), Math.ceil(map.height / dotSize));
  const pixels = new DataView(image.data.buffer);
  const colors = PALETTE.map((color) => parseInt(`${color.slice(1)}ff`, 16));
  for (const index of photoIndices) {
    if (!map.isInViewport(PHOTO_POINTS[index])) continue;
    const [x, y] = map.toScreen(PHOTO_POINTS[index]);
    const byteOffset = 4 * (Math.floor(y / dotSize) * image.width + Math.floor(x / dotSize));
    pixels.setUint32(byteOffset, colors[PHOTOS.date_index[index]]);
  }
  const layer = new OffscreenCanvas(image.width, image.height);
  layer.getContext("2d").putImageData(image, 0, 0);
  context.drawImage(layer, 0, 0, image.width * dotSize, image.height * dotSize);
}

function drawPhotoMarkers(context, map, photoIndices) {
  const radius = Math.max(2, Math.min(4.5, 1.2 * map.pixelsPerMeter));
  const outlineColor = getThemeColor("card");
  for (const index of photoIndices) {
    const pixel = map.toScreen(PHOTO_POINTS[index]);
    const color = PALETTE[PHOTOS.date_index[index]];
    Object.assign(context, { fillStyle: color, strokeStyle: color, lineWidth: 1.6 });
    if (!hasPose(index)) {
      context.stroke(createCrossPath(pixel, radius));
      continue;
    }
    if (map.layers.gps) drawGpsFix(context, pixel, map.toScreen(getGpsPoint(index)), 0.7 * radius, color, outlineColor);
    const path = createHeadingPath(pixel, radius, PHOTOS.heading[index]);
    Object.assign(context, { strokeStyle: outlineColor, lineWidth: radius / 2 }).stroke(path);
    context.fill(path);
  }
}

function createCrossPath([x, y], radius) {
  const size = 2 * radius;
  return new Path2D(`M${x - radius} ${y - radius}l${size} ${size}m0 ${-size}l${-size} ${size}`);
}

/** Return a disk with a tip that points to `heading`, in degrees clockwise from north. */
function createHeadingPath([x, y], radius, heading) {
  const angle = (heading - 90) * RADIANS_PER_DEGREE;
  const path = new Path2D();
  path.arc(x, y, radius, angle + 1.05, angle - 1.05);
  path.lineTo(x + 2 * radius * Math.cos(angle), y + 2 * radius * Math.sin(angle));
  path.closePath();
  return path;
}

/** Draw a ring at `gpsPixel`, and a line from it to `posePixel`. */
function drawGpsFix(context, posePixel, gpsPixel, radius, color, outlineColor) {
  const angle = Math.atan2(posePixel[1] - gpsPixel[1], posePixel[0] - gpsPixel[0]);
  context.beginPath();
  context.arc(...gpsPixel, radius, angle, angle + 2 * Math.PI);
  context.lineTo(...posePixel);
  Object.assign(context, { strokeStyle: outlineColor, lineWidth: 2.6 }).stroke();
  Object.assign(context, { strokeStyle: color, lineWidth: 1.3 }).stroke();
}

function drawScaleBar(context, map) {
  const lengthM = roundUpStep(70 / map.pixelsPerMeter);
  const left = 14;
  const bottom = map.height - 14;
  const color = getThemeColor("text");
  Object.assign(context, { strokeStyle: color, fillStyle: color, lineWidth: 1, font: "11px sans-serif" });
  context.stroke(new Path2D(`M${left} ${bottom - 4}v4h${lengthM * map.pixelsPerMeter}v-4`));
  context.fillText(lengthM < 1 ? `${lengthM} m` : formatDistance(lengthM), left + 4, bottom - 6);
  context.fillText("N ↑", map.width - 32, 20);
}
