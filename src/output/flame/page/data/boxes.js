// Arranges samples as a tree of boxes, either way up. A box is made only when it is asked for.
/* exported UprightTree, InvertedTree */
/* global ROOT, childrenOf, emptyTally */

// `sides` has the Totals that give the widths, and then those that they are compared with, if any.
// A box has a tally for each side. A stack goes by the node at which it ends.
class Box {
  constructor(tree, caller, label, tallies) {
    this.tree = tree;
    this.caller = caller;
    this.label = label;
    this.tallies = tallies;
    this.weight = tallies[0].weight;
    this.found = null;
  }

  // The heaviest is first.
  get children() {
    if (!this.found) {
      this.found = this.tree.childrenOf(this).filter(child => child.tallies[0].samples > 0);
      this.found.sort((a, b) => b.weight - a.weight || a.label - b.label);
    }
    return this.found;
  }

  // From the root to this box.
  get path() {
    const path = [];
    for (let box = this; box; box = box.caller) path.push(box);
    return path.reverse();
  }
}

class Tree {
  constructor(profile, sides) {
    this.profile = profile;
    this.nodes = profile.nodes;
    this.sides = sides;
  }

  stacksThrough(node) {
    const stacks = [];
    for (let end = node; end < this.nodes.end[node]; end++) {
      if (this.nodes.firstCell[end] === this.nodes.firstCell[end + 1]) continue;
      if (this.sides.some(side => side.hasSamples(end, end + 1))) stacks.push(end);
    }
    return stacks;
  }
}

// Each machine has a tower, and a box is a node.
class UprightTree extends Tree {
  constructor(profile, sides) {
    super(profile, sides);
    this.isInverted = false;
    this.root = this.boxOf(null, ROOT);
  }

  boxOf(caller, node) {
    const tallies = this.sides.map(side => side.of(node));
    return Object.assign(new Box(this, caller, this.nodes.label[node], tallies), { node });
  }

  childrenOf(box) {
    return childrenOf(this.nodes, box.node).map(node => this.boxOf(box, node));
  }

  stacksOf(box) {
    return this.stacksThrough(box.node);
  }

  labelsOf(box) {
    return [box.label];
  }

  // Gives a test of whether a box, or any beyond it, has one of the `marked` labels.
  finderOf(marked) {
    const { label, parent, end } = this.nodes;
    const leads = new Uint8Array(label.length);
    for (let node = label.length - 1; node > ROOT; node--) {
      if (leads[node] || (marked[label[node]] && this.sides[0].hasSamples(node, end[node]))) {
        leads[node] = leads[parent[node]] = 1;
      }
    }
    return box => leads[box.node] === 1;
  }
}

// Stacks are read from their innermost function to their command and machine. A box stands for
// peers, and has its `stacks` along with the node that each has `reached` there.
class InvertedTree extends Tree {
  constructor(profile, sides) {
    super(profile, sides);
    this.isInverted = true;
    this.root = new Box(this, null, ROOT, sides.map(side => side.all));
    this.root.stacks = this.stacksThrough(ROOT);
  }

  childrenOf(box) {
    const { label, parent } = this.nodes;
    const { peers } = this.profile;
    const groups = new Map();
    box.stacks.forEach((stack, index) => {
      const node = box.caller ? parent[box.reached[index]] : stack;
      if (node === ROOT) return;
      const peer = peers[label[node]];
      let group = groups.get(peer);
      if (!group) groups.set(peer, group = { stacks: [], reached: [] });
      group.stacks.push(stack);
      group.reached.push(node);
    });
    return Array.from(groups, ([peer, group]) => Object.assign(
      new Box(this, box, peer, this.sides.map(side => side.ownOf(group.stacks))), group));
  }

  stacksOf(box) {
    return box.stacks;
  }

  // The peers that have come together in a box. The heaviest is first.
  labelsOf(box) {
    if (!box.caller) return [box.label];
    if (!box.labels) {
      const sums = new Map();
      box.stacks.forEach((stack, index) => {
        const label = this.nodes.label[box.reached[index]];
        if (!sums.has(label)) sums.set(label, emptyTally());
        this.sides[0].addNodes(sums.get(label), stack, stack + 1);
      });
      box.labels = Array.from(sums.keys()).sort((a, b) => sums.get(b).weight - sums.get(a).weight);
    }
    return box.labels;
  }

  finderOf(marked) {
    const { label, parent } = this.nodes;
    const leads = new Uint8Array(label.length);
    for (let node = ROOT + 1; node < label.length; node++) {
      leads[node] = leads[parent[node]] | marked[label[node]];
    }
    return ({ stacks, reached = stacks }) => stacks.some(
      (stack, index) => leads[reached[index]] && this.sides[0].hasSamples(stack, stack + 1));
  }
}
