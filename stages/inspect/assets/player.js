// The videos tab. A video, its slider, its maps and the references of its current chunk stay synchronized.

const WARP_MODEL_NOTE = "The warp model blends nearby photos. The references and the lookahead are those that a network would receive.";

class VideoPlayer {
  #frameIndex = -1;
  #chunk;

  constructor(video) {
    this.video = video;
    this.cameraPoints = video.cameras.map(projectLocation);
    this.routePoints = video.route.map(projectLocation);
    this.routeMap = this.#createMap({ showsReferences: false });
    this.chunkMap = this.#createMap({ showsReferences: true });
    this.slider = createHtml("input", { type: "range", min: 0, max: this.cameraPoints.length - 1, value: 0, "aria-label": "Frame" });
    this.positionLabel = createHtml("span", { class: "position muted" });
    this.promptLabel = createHtml("span", { class: "muted" });
    this.chunkImages = createHtml("div", { class: "image-row chunk" });
    this.videoElement = video.mp4 ? this.#createVideoElement() : null;
    this.slider.addEventListener("input", () => this.#seekToFrame(this.slider.valueAsNumber));
    this.#showFrame(0);
  }

  createCard() {
    const { name, model, size, fps, frames, length_m, seed, traffic, errors } = this.video;
    const truncation = this.cameraPoints.length < frames ? `, of which the page has the first ${this.cameraPoints.length}` : "";
    const details = [model, size.join(" × "), `${fps} fps`, formatDistance(length_m), `seed ${seed}`, formatCount(frames, "frame") + truncation];
    if (traffic !== "recorded") details.splice(1, 0, `traffic: ${traffic}`);
    const media = [this.videoElement ?? createPlaceholder("no video"), this.routeMap.canvas, this.chunkMap.canvas];
    return createHtml(
      "article",
      { class: "card video" },
      createHtml("h2", {}, name, this.promptLabel),
      createHtml("p", { class: "muted" }, details.join(" · ")),
      errors.map(createWarning),
      createHtml("div", { class: "player" }, media),
      createHtml("div", { class: "toolbar" }, this.slider, this.positionLabel),
      this.chunkImages,
      model === "warp" && this.#chunk && createHtml("small", {}, WARP_MODEL_NOTE),
    );
  }

  #createMap({ showsReferences }) {
    const map = new StreetMap(createHtml("canvas", { title: "Click the route to seek" }), this.routePoints);
    map.drawOverlay = (context) => this.#drawOverlay(context, map, showsReferences);
    map.canvas.addEventListener("click", (event) => {
      this.#seekToFrame(findNearestIndex(this.cameraPoints, map.toMapPoint(getEventPixel(event))));
    });
    return map;
  }

  #createVideoElement() {
    const bytes = Uint8Array.from(atob(this.video.mp4), (character) => character.charCodeAt(0));
    const src = URL.createObjectURL(new Blob([bytes], { type: "video/mp4" }));
    const element = createHtml("video", { src, controls: "", loop: "", playsinline: "" });
    const syncFrame = () => this.#showFrame(Math.floor(element.currentTime * this.video.fps));
    // The timeupdate event fires only a few times per second.
    const syncWhilePlaying = () => {
      syncFrame();
      if (!element.paused) requestAnimationFrame(syncWhilePlaying);
    };
    element.addEventListener("play", syncWhilePlaying);
    element.addEventListener("timeupdate", syncFrame);
    return element;
  }

  #seekToFrame(frameIndex) {
    if (this.videoElement) this.videoElement.currentTime = (frameIndex + 0.5) / this.video.fps;
    this.#showFrame(frameIndex);
  }

  #showFrame(requestedIndex) {
    const frameIndex = Math.min(requestedIndex, this.cameraPoints.length - 1);
    if (frameIndex === this.#frameIndex) return;
    this.#frameIndex = frameIndex;
    this.slider.value = frameIndex;
    const chunkIndex = this.video.chunks.findIndex((chunk) => frameIndex < chunk.stop);
    const chunk = this.video.chunks[chunkIndex];
    const distanceM = this.video.cameras[frameIndex][4];
    const position = `frame ${frameIndex} · ${formatDistance(distanceM)}`;
    const prompt = this.video.prompts.findLast(([startM]) => startM <= distanceM)?.[1] ?? this.video.prompt;
    this.promptLabel.textContent = prompt && ` “${prompt}”`;
    this.positionLabel.textContent = chunk ? `${position} · chunk ${chunkIndex + 1}` : position;
    if (chunk !== this.#chunk) this.#showChunk(chunk);
    this.routeMap.requestDraw();
    this.chunkMap.requestDraw();
  }

  #showChunk(chunk) {
    this.#chunk = chunk;
    const referenceFigures = chunk.references.map((reference, index) => createReferenceFigure(reference, `Reference R${index + 1}`));
    this.chunkImages.replaceChildren(
      chunk.warp ? createFigure(chunk.warp, `Warp: frame ${chunk.warp_frame}`) : createPlaceholder("no warp"),
      ...(referenceFigures.length ? referenceFigures : [createPlaceholder("no reference covers this chunk")]),
      createReferenceFigure(chunk.lookahead, "Lookahead L"),
    );
    const photoPoints = [...chunk.references, chunk.lookahead].filter(Boolean).map(({ location }) => projectLocation(location));
    this.chunkMap.fitPoints([...this.cameraPoints.slice(chunk.start, chunk.stop), ...photoPoints]);
  }

  #drawOverlay(context, map, showsReferences) {
    const chunk = this.#chunk;
    map.drawPolyline(context, this.routePoints, getThemeColor("muted"), 1.5);
    if (chunk) map.drawPolyline(context, this.cameraPoints.slice(chunk.start, chunk.stop), getThemeColor("text"), 3);
    if (chunk && showsReferences) {
      chunk.references.forEach((reference, index) => {
        if (reference) map.drawRing(context, projectLocation(reference.location), `R${index + 1}`, [-32, 4]);
      });
      if (chunk.lookahead) map.drawRing(context, projectLocation(chunk.lookahead.location), "L", [15, 4]);
    }
    const [, , heading, hfov] = this.video.cameras[this.#frameIndex];
    map.drawCamera(context, this.cameraPoints[this.#frameIndex], heading, hfov);
  }
}

/** `reference` is null if its photo is no longer available. */
function createReferenceFigure(reference, label) {
  if (!reference) return createPlaceholder(`${label}: the photo has been removed, or has no pose or depth`);
  return createFigure(reference.image, `${label}: ${reference.name}`);
}

function initVideosTab() {
  getElement("video-list").append(...DATA.videos.map((video) => new VideoPlayer(video).createCard()));
}
