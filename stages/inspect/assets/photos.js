// The map tab with its selected photo, and the gallery tab.

const streetMap = new StreetMap(getElement("street-map"), PHOTO_POINTS, { orthophoto: true, gps: true, coverage: true, tracks: true });
const THUMBNAIL_INDICES = Object.keys(DATA.thumbnails).map(Number);
const HAS_OBJECT_IMAGES = Object.values(DATA.thumbnails).some((thumbnail) => thumbnail.objects);
const IMAGE_TYPES = ["photo", "depth", "mask", ...(HAS_OBJECT_IMAGES ? ["objects"] : [])];
let selectedIndex;

const computeGpsResidual = (index) => computeGroundDistance(PHOTO_POINTS[index], getGpsPoint(index));
const formatTime = (unixTime) => `${new Date(1000 * unixTime).toISOString().slice(0, 19).replace("T", " ")} UTC`;
const isRouteMode = () => document.querySelector("[name=mode]:checked").value === "route";

function createPhotoDetails(index) {
  const thumbnail = DATA.thumbnails[index] ?? {};
  const details = {
    Time: PHOTOS.time[index] === null ? "" : formatTime(PHOTOS.time[index]),
    Sequence: PHOTOS.sequence_names[PHOTOS.sequence_index[index]],
    Location: `${PHOTOS.lat[index].toFixed(6)}, ${PHOTOS.lon[index].toFixed(6)}`,
    Heading: PHOTOS.heading[index] === null ? "" : `${PHOTOS.heading[index]}°`,
    Pose: hasPose(index) ? `${thumbnail.pose_method ?? "available"}, ${computeGpsResidual(index).toFixed(1)} m from GPS` : "none",
    Depth: "confidence" in thumbnail ? `${Math.round(100 * thumbnail.confidence)}% mean confidence` : "",
    Objects: thumbnail.objects ? `${thumbnail.moving_count} moving, ${thumbnail.parked_count} parked` : "",
    Camera: thumbnail.projection,
    Size: thumbnail.size?.join(" × "),
    Credit: thumbnail.credit,
  };
  const rows = Object.entries(details)
    .filter(([, value]) => value)
    .flatMap(([name, value]) => [createHtml("dt", {}, name), createHtml("dd", {}, value)]);
  return [
    createHtml("h2", {}, PHOTOS.name[index]),
    createHtml("dl", { class: "details" }, rows),
    index in PHOTOS.pose_failures && createWarning(`No pose: ${PHOTOS.pose_failures[index]}.`),
    thumbnail.error && createWarning(thumbnail.error),
  ];
}

function createThumbnailFigures(index) {
  return IMAGE_TYPES.map((imageType) => {
    const imageUrl = DATA.thumbnails[index][imageType];
    return imageUrl ? createFigure(imageUrl, imageType) : createPlaceholder(`no ${imageType}`);
  });
}

function createMissingThumbnailHint(index) {
  const location = [PHOTOS.lat[index].toFixed(5), PHOTOS.lon[index].toFixed(5)];
  const command = `${DATA.commands.inspect} --html near_${location.join("_")}.html --near=${location.join(",")}`;
  const hint = createPlaceholder(
    "This photo has no thumbnail. For a page with thumbnails of this area, run in the parent directory of the database:",
    createHtml("code", {}, command),
  );
  const thumbnailPoints = THUMBNAIL_INDICES.map((thumbnailIndex) => PHOTO_POINTS[thumbnailIndex]);
  const nearestIndex = THUMBNAIL_INDICES[findNearestIndex(thumbnailPoints, PHOTO_POINTS[index])];
  if (nearestIndex === undefined) return hint;
  const distanceM = computeGroundDistance(PHOTO_POINTS[index], PHOTO_POINTS[nearestIndex]);
  const button = createHtml("button", {}, `Nearest thumbnail, ${formatDistance(distanceM)} away`);
  button.addEventListener("click", () => selectPhoto(nearestIndex));
  hint.append(button);
  return hint;
}

/** Show the photo at `index` in the side panel. The map moves only if the photo is outside the viewport. */
function selectPhoto(index) {
  selectedIndex = index;
  const figures = index in DATA.thumbnails ? createThumbnailFigures(index) : createMissingThumbnailHint(index);
  const grid = createHtml("div", { class: "thumbnail-grid" }, figures);
  getElement("photo").replaceChildren(createHtml("div", {}, createPhotoDetails(index), grid));
  if (streetMap.center && !streetMap.isInViewport(PHOTO_POINTS[index])) streetMap.setViewport(PHOTO_POINTS[index]);
  streetMap.requestDraw();
}

function bindPhotoNavigation() {
  const moveSelection = (offset) => selectPhoto((selectedIndex + offset + PHOTO_COUNT) % PHOTO_COUNT);
  getElement("previous").addEventListener("click", () => moveSelection(-1));
  getElement("next").addEventListener("click", () => moveSelection(1));
  addEventListener("keydown", ({ key, altKey, target }) => {
    const offset = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (offset && !altKey && getElement("selection").offsetParent && target.type !== "radio") moveSelection(offset);
  });
}

function bindMapControls() {
  for (const radioButton of document.querySelectorAll("[name=mode]")) {
    radioButton.addEventListener("change", () => {
      getElement("selection").hidden = isRouteMode();
      getElement("route").hidden = !isRouteMode();
      streetMap.requestDraw();
    });
  }
  for (const checkbox of document.querySelectorAll("[data-layer]")) {
    checkbox.addEventListener("change", () => {
      streetMap.layers[checkbox.dataset.layer] = checkbox.checked;
      streetMap.invalidate();
    });
  }
  getElement("zoom-in").addEventListener("click", () => streetMap.zoomBy(2));
  getElement("zoom-out").addEventListener("click", () => streetMap.zoomBy(0.5));
  getElement("zoom-fit").addEventListener("click", () => streetMap.fitPoints());
}

function createDateFilters() {
  const photoCounts = PHOTOS.date_labels.map(() => 0);
  for (const dateIndex of PHOTOS.date_index) photoCounts[dateIndex]++;
  return PHOTOS.date_labels.map((label, dateIndex) => {
    const checkbox = createHtml("input", { type: "checkbox", checked: "", style: `accent-color: ${PALETTE[dateIndex]}` });
    checkbox.addEventListener("change", () => {
      streetMap.hiddenDateIndices[checkbox.checked ? "delete" : "add"](dateIndex);
      streetMap.invalidate();
    });
    return createHtml("label", {}, checkbox, label, createHtml("small", {}, photoCounts[dateIndex].toLocaleString("en")));
  });
}

function initMapTab() {
  const routeEditor = new RouteEditor(streetMap);
  streetMap.drawOverlay = (context) => {
    routeEditor.drawRoute(context);
    if (isRouteMode() || selectedIndex === undefined) return;
    const heading = PHOTOS.heading[selectedIndex];
    streetMap.drawCamera(context, PHOTO_POINTS[selectedIndex], heading, heading === null ? 0 : PHOTOS.hfov[selectedIndex]);
  };
  enablePanAndZoom(streetMap, (pixel) => {
    const index = streetMap.findPhotoIndex(pixel);
    if (isRouteMode()) routeEditor.addWaypoint(PHOTO_POINTS[index] ?? streetMap.toMapPoint(pixel));
    else if (index !== undefined) selectPhoto(index);
  });
  bindMapControls();
  getElement("dates").append(...createDateFilters());
  if (!PHOTO_COUNT) return getElement("selection").replaceChildren("The database has no photos.");
  bindPhotoNavigation();
  selectPhoto(selectedIndex ?? THUMBNAIL_INDICES[0] ?? 0);
}

function createGalleryCard(index) {
  const link = createHtml("a", { href: "#map" }, "Show on the map");
  link.addEventListener("click", () => {
    selectPhoto(index);
    streetMap.setViewport(PHOTO_POINTS[index], 10 / getMercatorScale(PHOTO_POINTS[index][1]));
  });
  const details = createHtml("div", {}, createPhotoDetails(index), link);
  return createHtml("article", { class: "card photo" }, details, createThumbnailFigures(index));
}

function initGalleryTab() {
  const cards = new Map(THUMBNAIL_INDICES.map((index) => [index, createGalleryCard(index)]));
  const sortKeys = {
    capture: (index) => index,
    gps: (index) => -computeGpsResidual(index),
    confidence: (index) => DATA.thumbnails[index].confidence ?? -1,
  };
  const updateGallery = () => {
    const query = getElement("photo-filter").value.toLowerCase();
    const getSortKey = sortKeys[getElement("photo-order").value];
    const indices = THUMBNAIL_INDICES.filter((index) => PHOTOS.name[index].toLowerCase().includes(query));
    indices.sort((first, second) => getSortKey(first) - getSortKey(second));
    getElement("gallery").replaceChildren(...indices.map((index) => cards.get(index)));
  };
  for (const id of ["photo-filter", "photo-order"]) getElement(id).addEventListener("input", updateGallery);
  updateGallery();
}
