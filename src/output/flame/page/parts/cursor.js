// The graph's stop for the Tab key. Frames are painted, so one element at a time lies over the
// frame that the keyboard has reached. Each frame gets a new one, which a screen reader announces.
/* exported Cursor */
/* global element, withAttributes, hasModifier, stepsTo, followSteps */

class Cursor {
  // `describe` gives a box's words, and `onZoom` gets a box. `onChange` is for moves and focus.
  constructor(holder, graph, { describe, onZoom, onChange }) {
    Object.assign(this, { holder, graph, describe, onZoom, onChange });
    this.box = null;
    this.element = null;
    this.trail = []; // the path that the keyboard last took away from the root
    holder.addEventListener("keydown", event => this.press(event));
    holder.addEventListener("focusin", () => {
      if (this.isPlacing) return;
      graph.reveal(this.place.depth);
      onChange();
    });
    holder.addEventListener("focusout", () => this.isPlacing || onChange());
  }

  get place() {
    return this.graph.layout.places.get(this.box);
  }

  get hasFocus() {
    return this.element !== null && document.activeElement === this.element;
  }

  // After a new layout: on the same frame, or else on the nearest that is still there.
  settle(zoomed) {
    let box = this.box || zoomed;
    if (box.tree !== zoomed.tree) box = followSteps(zoomed.tree.root, stepsTo(box)).box;
    while (!this.graph.layout.places.has(box)) box = box.caller;
    this.put(box);
  }

  moveTo(box, takesFocus) {
    this.graph.reveal(this.graph.layout.places.get(box).depth);
    this.put(box, takesFocus);
    this.onChange();
  }

  put(box, takesFocus) {
    const former = this.element;
    const getsFocus = takesFocus || this.hasFocus;
    this.isPlacing = true;
    if (box !== this.box) {
      this.box = box;
      this.element = this.holder.appendChild(this.elementOf(box));
    }
    const { depth, left, width } = this.place;
    Object.assign(this.element.style,
      { top: `${this.graph.topOf(depth)}px`, left: `${100 * left}%`, width: `${100 * width}%` });
    if (getsFocus) this.element.focus({ preventScroll: true });
    if (former && former !== this.element) former.remove();
    this.isPlacing = false;
  }

  elementOf(box) {
    const siblings = box.caller ? box.caller.children : [box];
    return withAttributes(element("div"), {
      "role": "treeitem", "tabindex": 0, "aria-label": this.describe(box),
      "aria-level": this.place.depth + 1,
      "aria-posinset": siblings.indexOf(box) + 1, "aria-setsize": siblings.length,
    });
  }

  press(event) {
    if (hasModifier(event)) return;
    const { layout, hangsDown } = this.graph;
    const row = layout.rows[this.place.depth];
    const index = row.indexOf(this.place);
    const along = place => place && this.moveTo(place.box);
    const action = {
      "ArrowLeft": () => along(row[index - 1]),
      "ArrowRight": () => along(row[index + 1]),
      "Home": () => along(row[0]),
      "End": () => along(row[row.length - 1]),
      [hangsDown ? "ArrowDown" : "ArrowUp"]: () => this.leaveRoot(),
      [hangsDown ? "ArrowUp" : "ArrowDown"]: () => this.nearRoot(),
      "Enter": () => this.onZoom(this.box),
      " ": () => this.onZoom(this.box),
      "Backspace": () => layout.zoomed.caller && this.onZoom(layout.zoomed.caller),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  nearRoot() {
    if (!this.trail.includes(this.box)) this.trail = this.box.path;
    if (this.box.caller) this.moveTo(this.box.caller);
  }

  leaveRoot() {
    const shown = this.box.children.filter(child => this.graph.layout.places.has(child));
    const next = shown.find(child => this.trail.includes(child)) || shown[0];
    if (next) this.moveTo(next);
  }
}
