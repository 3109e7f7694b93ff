// The samples over time, on which a range of slices is selected.
/* exported TimeStrip */
/* global clearCanvas, themeColor, withAttributes, hasModifier */

const AXIS_HEIGHT = 16;
const HEADROOM = 4;
const TICK_DISTANCE = 90;
const SHORTEST_DRAG = 3;
const LONG_STEP = 10;

// The least of 1, 2, 5, 10, 20 and so on that reaches `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map(factor => factor * power).find(step => step >= least);
}

class TimeStrip {
  // `onSelect` gets the first and the last slice, or null for all, and the gesture if it has steps.
  constructor(holder, profile, onSelect) {
    const [canvas, ...handles] = holder.children;
    Object.assign(this, { canvas, handles, profile, onSelect });
    handles.forEach((handle, side) => {
      handle.addEventListener("keydown", event => this.press(event, side));
    });
    let start = null;
    canvas.addEventListener("pointerdown", event => {
      if (event.button !== 0) return;
      start = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", event => {
      if (start !== null) this.paint(this.rangeBetween(start, event.offsetX));
    });
    canvas.addEventListener("pointerup", event => {
      if (start !== null) onSelect(this.rangeBetween(start, event.offsetX));
      start = null;
    });
    canvas.addEventListener("pointercancel", () => {
      start = null;
      this.paint(this.range);
    });
  }

  // The boundaries between slices at which a range starts and ends.
  edgesOf(range) {
    return range ? [range.first, range.last + 1] : [0, this.profile.sliceCount];
  }

  limitsOf(edges, side) {
    return side === 0 ? [0, edges[1] - 1] : [edges[0] + 1, this.profile.sliceCount];
  }

  press(event, side) {
    const count = this.profile.sliceCount;
    const step = event.shiftKey ? LONG_STEP : 1;
    const distance = {
      ArrowLeft: -step, ArrowDown: -step, ArrowRight: step, ArrowUp: step,
      PageDown: -LONG_STEP, PageUp: LONG_STEP, Home: -count, End: count,
    }[event.key];
    if (!distance || hasModifier(event)) return;
    event.preventDefault();
    const edges = this.edgesOf(this.range);
    const [least, most] = this.limitsOf(edges, side);
    edges[side] = Math.max(least, Math.min(most, edges[side] + distance));
    const isAll = edges[1] - edges[0] === count;
    this.onSelect(isAll ? null : { first: edges[0], last: edges[1] - 1 }, "range");
  }

  rangeBetween(x1, x2) {
    if (Math.abs(x1 - x2) < SHORTEST_DRAG) return null;
    const count = this.profile.sliceCount;
    const sliceAt = x => Math.max(0, Math.min(count - 1,
      Math.floor(x / this.canvas.clientWidth * count)));
    return { first: sliceAt(Math.min(x1, x2)), last: sliceAt(Math.max(x1, x2)) };
  }

  // Stacks up each slice's weight by where its samples were taken.
  count(event, top) {
    const { cells, nodes, realms, sliceCount, baseSlice } = this.profile;
    this.bars = Array.from({ length: sliceCount }, () => new Float64Array(realms.length));
    const end = nodes.firstCell[nodes.end[top]];
    for (let cell = nodes.firstCell[top]; cell < end; cell++) {
      if (cells.event[cell] !== event || cells.slice[cell] === baseSlice) continue;
      this.bars[cells.slice[cell]][cells.realm[cell]] += cells.weight[cell];
    }
  }

  show(range) {
    this.range = range;
    this.paint(range);
  }

  placeHandles(range) {
    const { sliceCount, sliceSeconds } = this.profile;
    const edges = this.edgesOf(range);
    this.handles.forEach((handle, side) => {
      const [least, most] = this.limitsOf(edges, side);
      handle.style.left = `${100 * edges[side] / sliceCount}%`;
      handle.classList.toggle("set", range !== null);
      withAttributes(handle, {
        "aria-valuemin": least, "aria-valuemax": most, "aria-valuenow": edges[side],
        "aria-valuetext": `${(edges[side] * sliceSeconds).toFixed(3)} s`,
      });
    });
  }

  paint(range) {
    this.placeHandles(range);
    const context = clearCanvas(this.canvas);
    const { clientWidth, clientHeight } = this.canvas;
    const floor = clientHeight - AXIS_HEIGHT;
    const highest = Math.max(1, ...this.bars.map(bar => bar.reduce((sum, part) => sum + part)));
    const edge = slice => Math.round(slice * clientWidth / this.bars.length);
    this.bars.forEach((bar, slice) => {
      context.globalAlpha = !range || (slice >= range.first && slice <= range.last) ? 1 : 0.25;
      let top = floor;
      bar.forEach((weight, realm) => {
        const height = weight / highest * (floor - HEADROOM);
        top -= height;
        context.fillStyle = this.profile.realms[realm].color;
        context.fillRect(edge(slice), top, edge(slice + 1) - edge(slice), height);
      });
    });
    context.globalAlpha = 1;
    context.fillStyle = themeColor(this.canvas, "soft");
    this.paintAxis(context, clientWidth, floor);
  }

  paintAxis(context, width, top) {
    const seconds = this.profile.sliceCount * this.profile.sliceSeconds;
    const step = roundStep(seconds * TICK_DISTANCE / width);
    context.font = "10px system-ui, sans-serif";
    for (let time = 0; time < seconds; time += step) {
      const x = Math.round(time / seconds * width);
      context.fillRect(x, top, 1, 4);
      const text = `${Number(time.toPrecision(6))} s`;
      if (x + 4 + context.measureText(text).width > width) break;
      context.fillText(text, x + 4, top + AXIS_HEIGHT / 2 + 1);
    }
  }
}
