// The base map: top-down tiles of the ground.

const MIN_TILE_SIZE_PX = 6; // Smaller tiles show no detail.
const ORTHOPHOTO_TILES = DATA.orthophoto.tiles.map((tile) => ({
  corner: projectLocation(tile.corner),
  image: createHtml("img", { src: tile.image }),
}));
const orthophotoLoaded = Promise.all(
  ORTHOPHOTO_TILES.map(({ image }) => new Promise((resolve) => image.addEventListener("load", resolve))),
);

function drawOrthophoto(context, map) {
  const tileSize = DATA.orthophoto.tile_size * map.scale;
  if (tileSize < MIN_TILE_SIZE_PX) return;
  // Edges on device pixel boundaries leave no seams between tiles.
  const snapToPixel = (value) => Math.round(value * devicePixelRatio) / devicePixelRatio;
  for (const { corner, image } of ORTHOPHOTO_TILES) {
    const [x, y] = map.toScreen(corner);
    if (x > map.width || y > map.height || x < -tileSize || y < -tileSize) continue;
    const [left, top, right, bottom] = [x, y, x + tileSize, y + tileSize].map(snapToPixel);
    context.drawImage(image, left, top, right - left, bottom - top);
  }
}
