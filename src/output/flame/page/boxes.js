// Adds up the chosen samples, and arranges them as boxes. Only boxes that are drawn get made.
/* exported Totals, childrenOf, rootBox, ROOT */

const ROOT = 0;

function addTo(sum, { samples, weight }) {
  sum.samples += samples;
  sum.weight += weight;
  return sum;
}

function childrenOf(nodes, node) {
  const children = [];
  for (let child = node + 1; child < nodes.end[node]; child = nodes.end[child]) {
    children.push(child);
  }
  return children;
}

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
    return this.ofNodes(node, this.nodes.end[node]);
  }

  // Of the samples whose stack ends at the node.
  own(node) {
    return this.ofNodes(node, node + 1);
  }

  ofNodes(first, end) {
    const from = this.nodes.firstCell[first];
    const to = this.nodes.firstCell[end];
    return {
      samples: this.samplesBefore[to] - this.samplesBefore[from],
      weight: this.weightBefore[to] - this.weightBefore[from],
    };
  }

  // Of the samples that pass through any node that `isMarked`, each counted once.
  through(isMarked) {
    const sum = { samples: 0, weight: 0 };
    for (let node = ROOT; node < this.nodes.end[ROOT]; node++) {
      if (!isMarked(node)) continue;
      addTo(sum, this.of(node));
      node = this.nodes.end[node] - 1;
    }
    return sum;
  }
}

// `sides` has the Totals that give the widths, and then those that they are compared with, if any.
// A box has a tally for each side.
class Box {
  constructor(label, tallies, findChildren) {
    this.label = label;
    this.tallies = tallies;
    this.weight = tallies[0].weight;
    this.findChildren = findChildren;
    this.found = null;
  }

  // The heaviest is first.
  get children() {
    if (!this.found) {
      this.found = this.findChildren().filter(child => child.tallies[0].samples > 0);
      this.found.sort((a, b) => b.weight - a.weight || a.label - b.label);
    }
    return this.found;
  }
}

function boxOfNode(nodes, sides, node, findChildren) {
  return new Box(nodes.label[node], sides.map(side => side.of(node)), findChildren);
}

function uprightBox(nodes, sides, node) {
  return boxOfNode(nodes, sides, node,
    () => childrenOf(nodes, node).map(child => uprightBox(nodes, sides, child)));
}

// One machine's stacks, each read from its innermost frame to its command.
class InvertedStacks {
  constructor(nodes, sides, machine) {
    Object.assign(this, { nodes, sides, machine });
    this.ends = []; // by stack
    for (let node = machine + 1; node < nodes.end[machine]; node++) {
      if (nodes.firstCell[node] !== nodes.firstCell[node + 1]) this.ends.push(node);
    }
    this.cursors = Int32Array.from(this.ends); // by stack: the node that is read next
  }

  innermostBoxes() {
    return this.split(this.cursors.keys());
  }

  // Moves each of `stacks` on by one frame, and makes a box of those that had the same there.
  split(stacks) {
    const groups = new Map();
    for (const stack of stacks) {
      const node = this.cursors[stack];
      if (node === this.machine) continue;
      this.cursors[stack] = this.nodes.parent[node];
      const label = this.nodes.label[node];
      const group = groups.get(label);
      if (group) group.push(stack);
      else groups.set(label, [stack]);
    }
    return Array.from(groups, ([label, group]) => {
      const tallies = this.sides.map(side => group.reduce(
        (sum, stack) => addTo(sum, side.own(this.ends[stack])), { samples: 0, weight: 0 }));
      return new Box(label, tallies, () => this.split(group));
    });
  }
}

// Either way up, each machine has a tower of its own.
function rootBox(nodes, sides, isInverted) {
  if (!isInverted) return uprightBox(nodes, sides, ROOT);
  const tower = machine => boxOfNode(nodes, sides, machine,
    () => new InvertedStacks(nodes, sides, machine).innermostBoxes());
  return boxOfNode(nodes, sides, ROOT, () => childrenOf(nodes, ROOT).map(tower));
}
