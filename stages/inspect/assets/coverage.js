// The area that routes can use: disks around the photos with depth, darker where dates overlap.

const MAX_COVERAGE_CELL_WRITES = 3e6; // per drawing; with many disks, the grid becomes coarser

function drawCoverage(context, map, photoIndices) {
  const radiusPx = DATA.max_photo_distance_m * map.pixelsPerMeter;
  const totalArea = photoIndices.length * Math.min(4 * radiusPx ** 2, map.width * map.height);
  const cellSize = Math.max(1, Math.sqrt(totalArea / MAX_COVERAGE_CELL_WRITES));
  const width = Math.ceil(map.width / cellSize);
  const height = Math.ceil(map.height / cellSize);
  const dateMasks = new Uint16Array(width * height); // one bit per date group
  for (const index of photoIndices) {
    const [x, y] = map.toScreen(PHOTO_POINTS[index]);
    rasterizeDisk(dateMasks, width, x / cellSize, y / cellSize, radiusPx / cellSize, 1 << PHOTOS.date_index[index]);
  }
  const image = new ImageData(width, height);
  dateMasks.forEach((bits, index) => {
    if (bits) image.data[4 * index + 3] = bits & (bits - 1) ? 70 : 30;
  });
  const layer = new OffscreenCanvas(width, height).getContext("2d");
  layer.putImageData(image, 0, 0);
  layer.globalCompositeOperation = "source-in";
  layer.fillStyle = getThemeColor("coverage");
  layer.fillRect(0, 0, width, height);
  context.drawImage(layer.canvas, 0, 0, width * cellSize, height * cellSize);
}

/** Set `bit` in the cells of the row-major `grid` that are within `radius` of (`x`, `y`). */
function rasterizeDisk(grid, width, x, y, radius, bit) {
  const endRow = Math.min(grid.length / width, Math.round(y + radius));
  for (let row = Math.max(0, Math.round(y - radius)); row < endRow; row++) {
    const halfWidth = Math.sqrt(Math.max(0, radius ** 2 - (row + 0.5 - y) ** 2));
    const endColumn = Math.min(width, Math.round(x + halfWidth));
    for (let column = Math.max(0, Math.round(x - halfWidth)); column < endColumn; column++) {
      grid[row * width + column] |= bit;
    }
  }
}
