// Paints a layout, and finds the box under the pointer.
/* exported Graph */
/* global clearCanvas, themeColor, Layout, MATCH_COLOR */

const ROW_HEIGHT = 18;
const NARROWEST = 1;
const NARROWEST_MATCH = 3;
const TEXT_MARGIN = 4;
const TEXT_COLOR = "#1f2933";
const CALLER_OPACITY = 0.7;

function shortened(context, text, room) {
  const width = context.measureText(text).width;
  if (width <= room) return text;
  const characters = Array.from(text);
  const kept = Math.floor(characters.length * room / width) - 1;
  return kept < 2 ? "" : `${characters.slice(0, kept).join("")}…`;
}

class Graph {
  // `onClick` gets a box, and `onHover` a box or null, and the event.
  constructor(scroller, { onClick, onHover, onScroll }) {
    this.scroller = scroller;
    this.extent = scroller.firstElementChild;
    this.canvas = this.extent.firstElementChild;
    scroller.addEventListener("scroll", () => {
      if (scroller.scrollTop === this.paintedAt) return;
      this.paint();
      onScroll();
    });
    this.canvas.addEventListener("click", event => {
      const box = this.boxAt(event);
      if (box) onClick(box);
    });
    this.canvas.addEventListener("mousemove", event => {
      const box = this.boxAt(event);
      this.canvas.style.cursor = box ? "pointer" : "";
      onHover(box, event);
    });
    this.canvas.addEventListener("mouseleave", event => onHover(null, event));
  }

  // `lookOf` gives a box's name and colour.
  show(zoomed, leadsToMatch, lookOf) {
    const { scroller } = this;
    const hangsDown = zoomed.tree.isInverted;
    const fromRoot = hangsDown === this.hangsDown ? this.mirrored(scroller.scrollTop) : 0;
    this.hangsDown = hangsDown;
    this.lookOf = lookOf;
    this.layout = new Layout(zoomed, NARROWEST / scroller.clientWidth, leadsToMatch);
    this.height = Math.max(this.layout.depth * ROW_HEIGHT, scroller.clientHeight);
    this.extent.style.height = `${this.height}px`;
    this.canvas.style.height = `${scroller.clientHeight}px`;
    scroller.scrollTop = this.mirrored(fromRoot);
    this.paint();
  }

  // Turns a scroll position into its distance from the root's end, and back.
  mirrored(position) {
    return this.hangsDown ? position : this.height - this.canvas.clientHeight - position;
  }

  // Within the whole graph, of which the canvas shows a part.
  topOf(depth) {
    return this.hangsDown ? depth * ROW_HEIGHT : this.height - (depth + 1) * ROW_HEIGHT;
  }

  // Scrolls as little as will show the row, with some on either side.
  reveal(depth) {
    const { scroller } = this;
    const margin = Math.min(3 * ROW_HEIGHT, (scroller.clientHeight - ROW_HEIGHT) / 2);
    const least = this.topOf(depth) + ROW_HEIGHT + margin - scroller.clientHeight;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, least), this.topOf(depth) - margin);
    if (scroller.scrollTop !== this.paintedAt) this.paint();
  }

  boxAt({ offsetX, offsetY }) {
    const y = offsetY + this.scroller.scrollTop;
    const depth = Math.floor((this.hangsDown ? y : this.height - 1 - y) / ROW_HEIGHT);
    const place = this.layout.placeAt(depth, offsetX / this.canvas.clientWidth);
    return place ? place.box : null;
  }

  paint() {
    const context = clearCanvas(this.canvas);
    const { clientWidth, clientHeight } = this.canvas;
    const { rows, stubs, zoomDepth } = this.layout;
    const stubColor = themeColor(this.canvas, "line");
    this.paintedAt = this.scroller.scrollTop;
    context.font = "12px system-ui, sans-serif";
    for (let depth = 0; depth < this.layout.depth; depth++) {
      const top = this.topOf(depth) - this.paintedAt;
      if (top < -ROW_HEIGHT || top > clientHeight) continue;
      for (const { box, left, width } of rows[depth] || []) {
        context.globalAlpha = depth < zoomDepth ? CALLER_OPACITY : 1;
        this.paintBox(context, this.lookOf(box), left * clientWidth, top, width * clientWidth);
      }
      for (const { hasMatch, left, width } of stubs[depth] || []) {
        const shown = Math.max(width * clientWidth, hasMatch ? NARROWEST_MATCH : 0);
        this.paintBox(context, { name: "", color: hasMatch ? MATCH_COLOR : stubColor },
          Math.min(left * clientWidth, clientWidth - shown), top, shown);
      }
    }
  }

  paintBox(context, { name, color }, left, top, width) {
    context.fillStyle = color;
    context.beginPath();
    context.roundRect(left, top, width > 3 ? width - 1 : width, ROW_HEIGHT - 1, width > 6 ? 2 : 0);
    context.fill();
    context.globalAlpha = 1;
    const room = width - 2 * TEXT_MARGIN;
    if (room < ROW_HEIGHT) return;
    context.fillStyle = TEXT_COLOR;
    const text = shortened(context, name, room);
    context.fillText(text, left + TEXT_MARGIN, top + ROW_HEIGHT / 2, room);
  }
}
