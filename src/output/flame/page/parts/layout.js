// Puts boxes in rows. Edges and widths are fractions of the graph's width.
/* exported Layout */

class Layout {
  // `zoomed` and its callers get the whole width.
  constructor(zoomed, narrowest, leadsToMatch) {
    this.zoomed = zoomed;
    this.rows = [];
    this.places = new Map(); // by box
    this.stubs = []; // by row: each stands for siblings that are too narrow
    for (const box of zoomed.path) this.add({ box, depth: this.rows.length, left: 0, width: 1 });
    this.zoomDepth = this.rows.length - 1;
    const scale = 1 / (zoomed.weight || 1);
    for (let depth = this.zoomDepth; depth < this.rows.length; depth++) {
      for (const place of this.rows[depth]) this.addOn(place, scale, narrowest, leadsToMatch);
    }
    this.depth = Math.max(this.rows.length, this.stubs.length);
  }

  add(place) {
    if (!this.rows[place.depth]) this.rows[place.depth] = [];
    this.rows[place.depth].push(place);
    this.places.set(place.box, place);
  }

  addOn(caller, scale, narrowest, leadsToMatch) {
    const depth = caller.depth + 1;
    const stub = { depth, left: caller.left, width: 0, hasMatch: false };
    for (const box of caller.box.children) {
      const width = box.weight * scale;
      if (width < narrowest) {
        stub.width += width;
        stub.hasMatch = stub.hasMatch || leadsToMatch(box);
      } else {
        this.add({ box, depth, left: stub.left, width });
        stub.left += width;
      }
    }
    if (stub.width < narrowest && !stub.hasMatch) return;
    if (!this.stubs[depth]) this.stubs[depth] = [];
    this.stubs[depth].push(stub);
  }

  placeAt(depth, x) {
    return (this.rows[depth] || []).find(({ left, width }) => x >= left && x < left + width);
  }
}
