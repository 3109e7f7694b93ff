/* exported Tooltip */

const TOOLTIP_DISTANCE = 14;

class Tooltip {
  constructor(holder) {
    this.holder = holder;
  }

  hide() {
    this.holder.hidden = true;
  }

  // Beside a point of the window, on the side that has room.
  show(content, x, y, prefersAbove) {
    const { holder } = this;
    const beside = (point, size, room) => Math.max(0, point + TOOLTIP_DISTANCE + size < room
      ? point + TOOLTIP_DISTANCE : point - TOOLTIP_DISTANCE - size);
    holder.replaceChildren(...content);
    holder.hidden = false;
    holder.style.left = "0";
    holder.style.left = `${beside(x, holder.offsetWidth, window.innerWidth)}px`;
    const goesAbove = prefersAbove && y > holder.offsetHeight + TOOLTIP_DISTANCE;
    holder.style.top = `${beside(y, holder.offsetHeight, goesAbove ? 0 : window.innerHeight)}px`;
  }
}
