// Adds up the chosen samples. A tally is a number of samples, and their weight.
/* exported Totals, emptyTally */
/* global ROOT */

const emptyTally = () => ({ samples: 0, weight: 0 });

// Of the cells of one event in the slices from `first` to `last`, and at or above the node `top`.
// A subtree's cells lie side by side, so running sums give its tally in one subtraction.
class Totals {
  constructor({ nodes, cells }, { event, top, first, last }) {
    this.nodes = nodes;
    const samples = this.samplesBefore = new Float64Array(cells.size + 1);
    const weight = this.weightBefore = new Float64Array(cells.size + 1);
    const start = nodes.firstCell[top];
    const end = nodes.firstCell[nodes.end[top]];
    for (let cell = start; cell < end; cell++) {
      const slice = cells.slice[cell];
      const counts = cells.event[cell] === event && slice >= first && slice <= last;
      samples[cell + 1] = samples[cell] + (counts ? cells.samples[cell] : 0);
      weight[cell + 1] = weight[cell] + (counts ? cells.weight[cell] : 0);
    }
    samples.fill(samples[end], end);
    weight.fill(weight[end], end);
    this.all = this.of(ROOT);
  }

  of(node) {
    return this.addNodes(emptyTally(), node, this.nodes.end[node]);
  }

  // Of the samples whose stack ends at one of the nodes.
  ownOf(ends) {
    const sum = emptyTally();
    for (const node of ends) this.addNodes(sum, node, node + 1);
    return sum;
  }

  // Of the samples that pass through any node that `isMarked`, each counted once.
  through(isMarked) {
    const sum = emptyTally();
    const { end } = this.nodes;
    for (let node = ROOT; node < end[ROOT]; node++) {
      if (!isMarked(node)) continue;
      this.addNodes(sum, node, end[node]);
      node = end[node] - 1;
    }
    return sum;
  }

  hasSamples(first, end) {
    const { firstCell } = this.nodes;
    return this.samplesBefore[firstCell[end]] > this.samplesBefore[firstCell[first]];
  }

  addNodes(sum, first, end) {
    const from = this.nodes.firstCell[first];
    const to = this.nodes.firstCell[end];
    sum.samples += this.samplesBefore[to] - this.samplesBefore[from];
    sum.weight += this.weightBefore[to] - this.weightBefore[from];
    return sum;
  }
}
