// Draws boxes in rows, and finds the one under the pointer.
/* exported Graph */
/* global clearCanvas */

const ROW_HEIGHT = 18;
const NARROWEST = 1;
const TEXT_MARGIN = 4;
const TEXT_COLOR = "#1f2933";
const CRUMB_COLOR = "#e9ecf0";

function shortened(context, text, room) {
  const width = context.measureText(text).width;
  if (width <= room) return text;
  const characters = Array.from(text);
  const kept = Math.floor(characters.length * room / width) - 1;
  return kept < 2 ? "" : `${characters.slice(0, kept).join("")}…`;
}

class Graph {
  // `onZoom` gets the labels that lead to a box, and `onHover` a box or null, and the event.
  constructor(scroller, { onZoom, onHover }) {
    this.scroller = scroller;
    this.extent = scroller.firstElementChild;
    this.canvas = this.extent.firstElementChild;
    this.rows = [];
    scroller.addEventListener("scroll", () => this.paint());
    this.canvas.addEventListener("click", event => {
      const labels = [];
      for (let at = this.placeAt(event); at; at = at.caller) labels.unshift(at.box.label);
      if (labels.length > 0) onZoom(labels.slice(1));
    });
    this.canvas.addEventListener("mousemove", event => {
      const place = this.placeAt(event);
      this.canvas.style.cursor = place ? "pointer" : "";
      onHover(place && place.box, event);
    });
    this.canvas.addEventListener("mouseleave", event => onHover(null, event));
  }

  // `path` leads from the root to the box that gets the whole width. `lookOf` gives a box's name
  // and colour.
  show(path, hangsDown, lookOf) {
    const { scroller } = this;
    const fromRoot = hangsDown === this.hangsDown ? this.mirrored(scroller.scrollTop) : 0;
    this.hangsDown = hangsDown;
    this.lookOf = lookOf;
    this.zoomDepth = path.length - 1;
    this.layOut(path);
    this.height = Math.max(this.rows.length * ROW_HEIGHT, scroller.clientHeight);
    this.extent.style.height = `${this.height}px`;
    this.canvas.style.height = `${scroller.clientHeight}px`;
    scroller.scrollTop = this.mirrored(fromRoot);
    this.paint();
  }

  // Turns a scroll position into its distance from the root's end, and back.
  mirrored(position) {
    return this.hangsDown ? position : this.height - this.canvas.clientHeight - position;
  }

  // Widths are fractions of the canvas's, which changes when a scroll bar comes.
  layOut(path) {
    this.rows = [];
    let row = [];
    for (const box of path) {
      if (row.length > 0) this.rows.push(row);
      row = [{ box, caller: row[0], left: 0, width: 1 }];
    }
    const scale = 1 / (row[0].box.weight || 1);
    const narrowest = NARROWEST / this.scroller.clientWidth;
    while (row.length > 0) {
      this.rows.push(row);
      row = row.flatMap(place => (place.box ? this.placesOn(place, scale, narrowest) : []));
    }
  }

  // Boxes that are too narrow share one place that has no box.
  placesOn(caller, scale, narrowest) {
    const places = [];
    let left = caller.left;
    let crumbs = 0;
    for (const box of caller.box.children) {
      const width = box.weight * scale;
      if (width < narrowest) {
        crumbs += width;
      } else {
        places.push({ box, caller, left, width });
        left += width;
      }
    }
    if (crumbs >= narrowest) places.push({ box: null, caller, left, width: crumbs });
    return places;
  }

  topOf(depth) {
    const top = this.hangsDown ? depth * ROW_HEIGHT : this.height - (depth + 1) * ROW_HEIGHT;
    return top - this.scroller.scrollTop;
  }

  placeAt({ offsetX, offsetY }) {
    const y = offsetY + this.scroller.scrollTop;
    const row = this.rows[Math.floor((this.hangsDown ? y : this.height - 1 - y) / ROW_HEIGHT)];
    const x = offsetX / this.canvas.clientWidth;
    return (row || []).find(({ box, left, width }) => box && x >= left && x < left + width) || null;
  }

  paint() {
    const context = clearCanvas(this.canvas);
    const { clientWidth, clientHeight } = this.canvas;
    context.font = "12px system-ui, sans-serif";
    this.rows.forEach((row, depth) => {
      const top = this.topOf(depth);
      if (top < -ROW_HEIGHT || top > clientHeight) return;
      context.globalAlpha = depth < this.zoomDepth ? 0.55 : 1;
      for (const { box, left, width } of row) {
        this.paintBox(context, box, left * clientWidth, top, width * clientWidth);
      }
    });
  }

  paintBox(context, box, left, top, width) {
    const { name, color } = box ? this.lookOf(box) : { name: "", color: CRUMB_COLOR };
    context.fillStyle = color;
    context.beginPath();
    context.roundRect(left, top, width > 3 ? width - 1 : width, ROW_HEIGHT - 1, width > 6 ? 2 : 0);
    context.fill();
    const room = width - 2 * TEXT_MARGIN;
    if (room < ROW_HEIGHT) return;
    context.fillStyle = TEXT_COLOR;
    const text = shortened(context, name, room);
    context.fillText(text, left + TEXT_MARGIN, top + ROW_HEIGHT / 2, room);
  }
}
