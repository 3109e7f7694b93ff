// Adds up the chosen samples, and arranges them as boxes. Only boxes that are drawn get made.
/* exported Totals, childrenOf, rootBox, ROOT */

const ROOT = 0;

function childrenOf(nodes, node) {
  const children = [];
  for (let child = node + 1; child < nodes.end[node]; child = nodes.end[child]) {
    children.push(child);
  }
  return children;
}

// By node, of the cells of one event in the slices from `first` to `last`, and at or above `top`.
class Totals {
  constructor({ nodes, cells, nodeCount, cellCount }, { event, top, first, last }) {
    this.nodes = nodes;
    this.samples = new Float64Array(nodeCount);
    this.weight = new Float64Array(nodeCount);
    for (let cell = 0; cell < cellCount; cell++) {
      const node = cells.node[cell];
      const slice = cells.slice[cell];
      if (cells.event[cell] !== event || slice < first || slice > last) continue;
      if (node < top || node >= nodes.end[top]) continue;
      this.samples[node] += cells.samples[cell];
      this.weight[node] += cells.weight[cell];
    }
    for (let node = nodeCount - 1; node > ROOT; node--) {
      this.samples[nodes.parent[node]] += this.samples[node];
      this.weight[nodes.parent[node]] += this.weight[node];
    }
  }

  of(node) {
    return { samples: this.samples[node], weight: this.weight[node] };
  }

  // Of the samples whose stack ends at the node.
  own(node, field) {
    const totals = this[field];
    let own = totals[node];
    for (let child = node + 1; child < this.nodes.end[node]; child = this.nodes.end[child]) {
      own -= totals[child];
    }
    return own;
  }

  // Of the samples that pass through any node that `isMarked`, each counted once.
  through(isMarked) {
    const sum = { samples: 0, weight: 0 };
    for (let node = ROOT; node < this.samples.length;) {
      if (this.samples[node] > 0 && !isMarked(node)) {
        node++;
        continue;
      }
      sum.samples += this.samples[node];
      sum.weight += this.weight[node];
      node = this.nodes.end[node];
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
    this.nodes = nodes;
    this.machine = machine;
    this.cursors = []; // by stack: the node that is read next
    this.sides = sides.map(() => ({ samples: [], weight: [] }));
    const isSampled = node => sides.some(side => side.own(node, "samples") > 0);
    for (let node = machine + 1; node < nodes.end[machine]; node++) {
      if (!isSampled(node)) continue;
      this.cursors.push(node);
      sides.forEach((side, index) => {
        this.sides[index].samples.push(side.own(node, "samples"));
        this.sides[index].weight.push(side.own(node, "weight"));
      });
    }
  }

  innermostBoxes() {
    return this.split(this.cursors.map((_, stack) => stack));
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
      const sum = values => group.reduce((total, stack) => total + values[stack], 0);
      const tallies = this.sides.map(
        side => ({ samples: sum(side.samples), weight: sum(side.weight) }));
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
