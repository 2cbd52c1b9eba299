// Draws the gallery of a detection report from the JSON that `gallery/builder.py` writes.
// Users' text is inserted only as text nodes, never as markup.
//
// An image has a `name`, the `size` of its canvas, `objects` and `crops`. If it is embedded whole,
// it has a `patch` of pixels, and its first `fullCount` objects are all that it shows. A crop has a
// square `region` (left, top, side), indices into `objects`, and maybe a sharper `patch`.
// A list refers to a crop as [image, index of the crop, optional caption].
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const INITIAL_CARD_COUNTS = { list: 6, images: 12 };
const MAX_NAMED_ERRORS = 4; // with more on a whole image, tags lose the class and the score
const MAX_TAGGED_ERRORS = 30; // with more, only a selected object has a tag
const hiddenOutcomes = new Set();

function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function createButton(className, onClick, ...children) {
  const button = createElement("button", className, ...children);
  button.addEventListener("click", onClick);
  return button;
}

function formatCount(count) {
  return count.toLocaleString("en-US");
}

// Pictures

/** Draw a path in the style of an outcome, over a dark border that shows on any image. */
function drawLines(path, { color, width, dashes }) {
  const dashArray = dashes.map((length) => length * width).join(" ") || "none";
  const common = { d: path, "stroke-dasharray": dashArray };
  return [
    createSvgElement("path", { ...common, stroke: "#000b", "stroke-width": width + 1.6 }),
    createSvgElement("path", { ...common, stroke: color, "stroke-width": width }),
  ];
}

function drawObject(object) {
  const style = data.styles[object.outcome];
  const group = createSvgElement("g", {}, ...drawLines(object.path, style));
  if (object.points) {
    // A line of length 0 shows only its cap: a square for a target, and a dot for a prediction.
    const path = object.points.map((value, index) => (index % 2 ? ` ${value}h0` : `M${value}`));
    for (const dots of drawLines(path.join(""), { color: style.color, width: 4.5, dashes: [] })) {
      dots.setAttribute("stroke-linecap", object.isTarget ? "square" : "round");
      group.append(dots);
    }
  }
  return group;
}

/** Create an object's tag, above a prediction or below a target, and inside the `view`. */
function createTag(object, text, [left, top, width, height]) {
  const [x1, y1, , y2] = object.box;
  const toPercent = (fraction) => 100 * Math.min(Math.max(fraction, 0), 1);
  const tag = createElement("span", "tag", text);
  tag.style.background = data.styles[object.outcome].color;
  const x = toPercent((x1 - left) / width);
  tag.style.translate = `max(0px, min(${x}cqw, 100cqw - 100%))`;
  if (object.isTarget) tag.style.top = `min(${toPercent((y2 - top) / height)}%, 100% - 14px)`;
  else tag.style.bottom = `min(${toPercent(1 - (y1 - top) / height)}%, 100% - 14px)`;
  return tag;
}

function drawPatch({ rectangle: [x, y, width, height], jpeg }) {
  const href = `data:image/jpeg;base64,${jpeg}`;
  return createSvgElement("image", { x, y, width, height, href, preserveAspectRatio: "none" });
}

/**
 * Draw `objects` on a crop of an image, or on the whole image if `crop` is undefined.
 * The result's `select` emphasizes some of the objects.
 */
function drawPicture(image, objects, crop) {
  const view = crop ? [...crop.region, crop.region[2]] : [0, 0, ...image.size];
  const [width, height] = image.size;
  const svg = createSvgElement(
    "svg",
    { viewBox: view.join(" ") },
    createSvgElement("rect", { class: "canvas", width, height }),
  );
  const patch = crop?.patch ?? image.patch;
  if (patch) svg.append(drawPatch(patch));
  const picture = createElement("div", "picture", svg);
  picture.style.setProperty("--ratio", view[2] / view[3]);

  const isError = (object) => data.errorOutcomes.includes(object.outcome);
  const errorCount = objects.filter(isError).length;
  const hasShortTags = errorCount > MAX_NAMED_ERRORS;
  const isAlwaysTagged = (object) => crop || (isError(object) && errorCount <= MAX_TAGGED_ERRORS);
  const layers = objects.map((object) => {
    const shortText = hasShortTags ? data.styles[object.outcome].tag : object.label;
    const [group, tag] = [drawObject(object), createTag(object, shortText, view)];
    tag.classList.toggle("optional", !isAlwaysTagged(object));
    for (const element of [group, tag]) {
      element.dataset.outcome = object.outcome;
      element.classList.toggle("hidden", hiddenOutcomes.has(object.outcome));
    }
    picture.append(tag);
    return { object, group, tag, shortText };
  });
  // A target's dashes go on top, where a prediction with the same shape cannot hide them.
  for (const isTarget of [0, 1]) {
    svg.append(...layers.filter(({ object }) => object.isTarget === isTarget).map(({ group }) => group));
  }
  if (image.notice) picture.append(createElement("span", "notice", `Image ${image.notice}`));

  function select(selectedObjects) {
    picture.classList.toggle("selecting", selectedObjects.length > 0);
    for (const { object, group, tag, shortText } of layers) {
      const isSelected = selectedObjects.includes(object);
      for (const element of [group, tag]) element.classList.toggle("selected", isSelected);
      tag.textContent = isSelected ? object.label : shortText;
    }
  }
  return { frame: createElement("div", "frame", picture), select };
}

/** Create the key to the outcomes. Its checkboxes hide an outcome throughout the page. */
function createLegend() {
  const labels = Object.entries(data.styles).map(([outcome, style]) => {
    const checkbox = createElement("input");
    Object.assign(checkbox, { type: "checkbox", name: outcome });
    checkbox.checked = !hiddenOutcomes.has(outcome);
    checkbox.addEventListener("change", () => setOutcomeVisible(outcome, checkbox.checked));
    const sample = createSvgElement("svg", {}, ...drawLines("M3 7H35", style));
    return createElement("label", "", checkbox, sample, `${style.tag}: ${style.description}`);
  });
  return createElement("div", "legend", ...labels.reverse());
}

function setOutcomeVisible(outcome, isVisible) {
  if (isVisible) hiddenOutcomes.delete(outcome);
  else hiddenOutcomes.add(outcome);
  for (const element of document.querySelectorAll(`[data-outcome=${outcome}]`)) {
    element.classList.toggle("hidden", !isVisible);
  }
  for (const checkbox of document.getElementsByName(outcome)) checkbox.checked = isVisible;
}

// Dialogs

function openDialog() {
  const dialog = createElement("dialog");
  dialog.addEventListener("close", () => dialog.remove());
  dialog.addEventListener("click", (event) => {
    // The backdrop's clicks have the dialog as their target, but lie outside it.
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    const { clientX: x, clientY: y } = event;
    if (event.target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
  });
  document.body.append(dialog);
  return dialog;
}

function fillDialog(dialog, title, buttons, ...children) {
  const close = createButton("action", () => dialog.close(), "Close");
  const header = createElement("header", "", createElement("h2", "", title), ...buttons, close);
  dialog.replaceChildren(header, ...children);
  if (!dialog.open) dialog.showModal();
  close.focus();
}

/** Tabulate `objects`, errors first. Pointing at a row or focusing it calls `onSelect`. */
function createObjectTable(objects, onSelect) {
  const createRow = (tag, cells) =>
    createElement("tr", "", ...cells.map((cell) => createElement(tag, "", String(cell))));
  const rows = objects.map((object) => {
    const row = createRow("td", [object.label, object.error, object.index, object.box.join(", ")]);
    row.tabIndex = 0;
    for (const type of ["pointerenter", "focus"]) row.addEventListener(type, () => onSelect([object]));
    for (const type of ["pointerleave", "blur"]) row.addEventListener(type, () => onSelect([]));
    return row;
  });
  const header = createElement("thead", "", createRow("th", ["object", "error", "index", "box"]));
  const table = createElement("table", "", header, createElement("tbody", "", ...rows));
  return createElement("div", "rows", table);
}

/** Show `entries[index]` enlarged, with its objects. Each entry has an image and maybe a crop. */
function openDetail(entries, index, dialog = openDialog()) {
  const { image, crop, caption } = entries[index];
  const cropObjects = crop ? crop.objects.map((position) => image.objects[position]) : [];
  const isFull = image.fullCount !== undefined;
  const objects = [...new Set([...image.objects.slice(0, image.fullCount ?? 0), ...cropObjects])];
  const { frame, select } = drawPicture(image, objects, isFull ? undefined : crop);
  const selectOrReset = (selected) => select(selected.length || !isFull ? selected : cropObjects);
  selectOrReset([]);
  const tableObjects = [...new Set([...objects, ...cropObjects].reverse())]; // the subject first
  const body = createElement("div", "detail", frame, createObjectTable(tableObjects, selectOrReset));

  const showNeighbor = (step) =>
    openDetail(entries, (index + step + entries.length) % entries.length, dialog);
  const buttons = [
    Object.assign(createButton("action", () => showNeighbor(-1), "←"), { ariaLabel: "Previous" }),
    Object.assign(createButton("action", () => showNeighbor(1), "→"), { ariaLabel: "Next" }),
  ];
  dialog.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) showNeighbor(step);
  };
  const omitted = image.omittedCount && `${formatCount(image.omittedCount)} objects are not drawn`;
  const notes = [`${index + 1} of ${entries.length}`, caption, omitted].filter(Boolean).join(" · ");
  fillDialog(dialog, image.name, buttons, createElement("div", "muted", notes), body, createLegend());
}

// Lists of cards

/** Create a grid with the first `initialCount` of `entries`, and a button that adds the rest. */
function createCards(className, entries, initialCount) {
  const createCard = ({ image, crop, caption }, index) => {
    const objects = crop
      ? crop.objects.map((position) => image.objects[position])
      : image.objects.slice(0, image.fullCount);
    const name = createElement("div", "muted", image.name);
    name.title = image.name;
    const { frame } = drawPicture(image, objects, crop);
    const text = createElement("div", "", caption);
    return createButton("card", () => openDetail(entries, index), frame, text, name);
  };
  const grid = createElement("div", className, ...entries.slice(0, initialCount).map(createCard));
  if (entries.length <= initialCount) return [grid];
  const showRest = () => {
    grid.replaceChildren(...entries.map(createCard));
    button.remove();
  };
  const button = createButton("action", showRest, `Show ${entries.length - initialCount} more`);
  return [grid, button];
}

function describeCrop(image, crop, isTarget) {
  const objects = crop.objects.map((position) => image.objects[position]);
  const subject = objects.find((object) => object.isTarget === isTarget);
  const similarity = crop.similarity && `${data.similarityName} ${crop.similarity}`;
  const description = subject.error || data.styles[subject.outcome].description;
  return [description, similarity].filter(Boolean).join(", ");
}

function createList(listId, initialCount) {
  const { title, count, isTarget, crops } = data.lists[listId];
  const entries = crops.map(([imageIndex, cropIndex, caption]) => {
    const image = data.images[imageIndex];
    const crop = image.crops[cropIndex];
    return { image, crop, caption: caption ?? describeCrop(image, crop, isTarget) };
  });
  const total = formatCount(count);
  const size = entries.length < count ? `${entries.length} of ${total}` : total;
  const heading = createElement("h3", "", title, " ", createElement("small", "", `(${size})`));
  return [heading, ...createCards("cards", entries, initialCount)];
}

function createFullImages([start, stop]) {
  const entries = data.captionedImages
    .slice(start, stop)
    .map(([imageIndex, caption]) => ({ image: data.images[imageIndex], caption }));
  return [createLegend(), ...createCards("cards full", entries, INITIAL_CARD_COUNTS.images)];
}

for (const element of document.querySelectorAll("[data-list]")) {
  element.replaceChildren(...createList(Number(element.dataset.list), INITIAL_CARD_COUNTS.list));
}
for (const element of document.querySelectorAll("[data-images]")) {
  element.replaceChildren(...createFullImages(JSON.parse(element.dataset.images)));
}
document.addEventListener("click", (event) => {
  const anchor = event.target.closest("a[href^='#objects-']");
  if (!anchor) return;
  event.preventDefault();
  const { title, lists } = data.links[anchor.hash.replace("#objects-", "")];
  const contents = lists.flatMap((listId) => createList(listId, lists.length > 1 ? 12 : Infinity));
  fillDialog(openDialog(), title, [], ...contents, createLegend());
});
