// DOM and formatting utilities. Strings enter the page only as text nodes and attribute values, never as markup.

const PALETTE = ["#2f6fde", "#e8710a", "#12a085", "#c4399b", "#8457d9", "#b59a00", "#d93a3a", "#1fa6cf", "#7d8590"];

const getElement = (id) => document.getElementById(id);
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatDistance = (meters) => (meters < 1000 ? `${meters.toFixed(0)} m` : `${+(meters / 1000).toFixed(2)} km`);

/** Set the `attributes` of `element` and append its `children`. Arrays are flattened, and falsy children are skipped. */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function createHtml(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

function createSvg(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function createPlaceholder(...children) {
  return createHtml("div", { class: "placeholder" }, ...children);
}

function createFigure(imageUrl, caption) {
  const image = createHtml("img", { src: imageUrl, alt: caption });
  return createHtml("figure", {}, image, createHtml("figcaption", { title: caption }, caption));
}

function createWarning(message) {
  return createHtml("p", { class: "warning" }, message);
}

function getThemeColor(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** Return the smallest number that is 1, 2 or 5 times a power of ten and at least `minStep`. */
function roundUpStep(minStep) {
  const power = 10 ** Math.floor(Math.log10(minStep));
  return +([1, 2, 5, 10].find((factor) => factor * power >= minStep) * power).toPrecision(1);
}

// A click on an image opens it in the lightbox, and the next click closes it.
addEventListener("click", ({ target }) => {
  const lightbox = getElement("lightbox");
  if (lightbox.open) return lightbox.close();
  if (!target.matches("figure img")) return;
  lightbox.replaceChildren(createFigure(target.src, target.alt));
  lightbox.showModal();
});
