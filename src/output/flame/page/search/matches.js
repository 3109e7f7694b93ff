// The boxes that a search finds, however narrow.
/* exported Matches */
/* global counted */

// An inverted tree can have millions of boxes, which take seconds to make.
const MOST_MATCHES = 2000;

class Matches {
  // The second argument is what a LabelFinder gives.
  constructor(selection, { typed, kind, marked, fault, isPending }) {
    const { profile: { labels, nodes }, tree, sides } = selection;
    Object.assign(this, { selection, typed, kind, fault, isPending, isActive: Boolean(marked) });
    this.marked = marked || new Uint8Array(labels.length);
    this.boxes = [];
    this.leadsToMatch = () => false;
    if (!marked) return;
    this.tallies = sides.map(side => side.through(node => this.marked[nodes.label[node]]));
    this.leadsToMatch = tree.finderOf(this.marked);
    this.collect(tree.root);
  }

  // From left to right, and callers before what stands on them.
  collect(root) {
    const pending = [root];
    while (pending.length > 0 && !this.hasMore) {
      const box = pending.pop();
      if (!this.leadsToMatch(box)) continue;
      if (this.marked[box.label]) {
        this.hasMore = this.boxes.length === MOST_MATCHES;
        if (!this.hasMore) this.boxes.push(box);
      }
      for (let index = box.children.length; index-- > 0;) pending.push(box.children[index]);
    }
  }

  get sentence() {
    if (this.isPending) return "Searching…";
    if (!this.isActive) return this.fault || "";
    if (this.tallies.some(tally => tally.samples > 0)) {
      return `Matched: ${this.selection.sentenceOf(this.tallies)}`;
    }
    const looksLikePattern = this.kind === "text" && /^\s*\/|[|^$\\]|\.[*+]/.test(this.typed);
    return `No function matches${looksLikePattern ? "; a pattern goes between slashes" : ""}`;
  }

  // `current` counts from 1, and is 0 for none.
  countWith(current) {
    if (this.boxes.length === 0) return "";
    const all = counted(this.boxes.length, "frame", "frames");
    return `${current ? `${current} of ` : ""}${this.hasMore ? all.replace(" ", "+ ") : all}`;
  }
}
