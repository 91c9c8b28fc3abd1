// The map projection, and the photos in it. A location is [lat, lon] in degrees. A point is [x, y] in the
// Mercator plane, with x east and y south, in meters at the equator. A pixel is [x, y] on a canvas, in CSS pixels.

const EARTH_RADIUS_M = 6378137;
const RADIANS_PER_DEGREE = Math.PI / 180;
const PHOTOS = DATA.photos;
const PHOTO_COUNT = PHOTOS.name.length;
// Longitudes are relative to the first photo, so that the antimeridian splits no street.
const CENTRAL_MERIDIAN = PHOTOS.lon[0] ?? 0;

const wrapLongitude = (lon) => ((lon + 540) % 360) - 180;

function projectLocation([lat, lon]) {
  const east = wrapLongitude(lon - CENTRAL_MERIDIAN) * RADIANS_PER_DEGREE;
  const south = -Math.asinh(Math.tan(Math.max(-89.9, Math.min(89.9, lat)) * RADIANS_PER_DEGREE));
  return [EARTH_RADIUS_M * east, EARTH_RADIUS_M * south];
}

function unprojectPoint([x, y]) {
  const lat = Math.atan(Math.sinh(-y / EARTH_RADIUS_M)) / RADIANS_PER_DEGREE;
  return [lat, wrapLongitude(x / EARTH_RADIUS_M / RADIANS_PER_DEGREE + CENTRAL_MERIDIAN)];
}

/** Return the number of map units per meter on the ground, at the map coordinate `y`. */
const getMercatorScale = (y) => Math.cosh(y / EARTH_RADIUS_M);

/** Return the distance in meters on the ground between the points `start` and `end`. */
function computeGroundDistance(start, end) {
  return Math.hypot(start[0] - end[0], start[1] - end[1]) / getMercatorScale((start[1] + end[1]) / 2);
}

/** Return the index of the point nearest to `target` within `maxDistance` map units, or -1 if there is none. */
function findNearestIndex(points, target, maxDistance = Infinity) {
  let nearestIndex = -1;
  let minSquaredDistance = maxDistance ** 2;
  points.forEach(([x, y], index) => {
    const squaredDistance = (x - target[0]) ** 2 + (y - target[1]) ** 2;
    if (squaredDistance < minSquaredDistance) {
      nearestIndex = index;
      minSquaredDistance = squaredDistance;
    }
  });
  return nearestIndex;
}

const PHOTO_POINTS = PHOTOS.lat.map((lat, index) => projectLocation([lat, PHOTOS.lon[index]]));
const hasPose = (index) => PHOTOS.status[index] > 0;
const hasDepth = (index) => PHOTOS.status[index] > 1;

function getGpsPoint(index) {
  const lat = PHOTOS.lat[index] + PHOTOS.gps_north[index] / 1e7;
  const lon = PHOTOS.lon[index] + PHOTOS.gps_east[index] / 1e7;
  return projectLocation([lat, lon]);
}
