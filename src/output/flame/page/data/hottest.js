// Adds up each function's self and total time, over all machines.
/* exported functionsIn */
/* global ROOT, emptyTally */

// Nodes are in preorder, so those of `stacks` that pass through a node lie side by side, and
// running sums give their tally.
function runningSums(side, stacks) {
  const samples = new Float64Array(stacks.length + 1);
  const weight = new Float64Array(stacks.length + 1);
  const sum = emptyTally();
  stacks.forEach((stack, index) => {
    side.addNodes(sum, stack, stack + 1);
    samples[index + 1] = sum.samples;
    weight[index + 1] = sum.weight;
  });
  return (tally, from, to) => {
    tally.samples += samples[to] - samples[from];
    tally.weight += weight[to] - weight[from];
  };
}

// For each node, how many of `stacks` end at an earlier one.
function countsBefore(stacks, nodeCount) {
  const before = new Int32Array(nodeCount + 1);
  for (const stack of stacks) before[stack + 1] = 1;
  for (let node = ROOT; node < nodeCount; node++) before[node + 1] += before[node];
  return before;
}

// Of the samples in a box. Each function has its `labels`, and tallies by side as `self` and
// `total`. Only the outermost call of a recursion adds to the total.
function functionsIn(box) {
  const { tree } = box;
  const { profile: { labels, peers }, nodes: { label, end }, sides } = tree;
  const stacks = tree.stacksOf(box);
  const before = countsBefore(stacks, label.length);
  const adders = sides.map(side => runningSums(side, stacks));
  const add = (tallies, from, to) => adders.forEach((adder, at) => adder(tallies[at], from, to));
  const functions = new Array(labels.length).fill(null);
  const isSeen = new Uint8Array(labels.length);
  const countedUpTo = new Int32Array(labels.length);
  for (let node = ROOT; node < label.length; node++) {
    const from = before[node];
    const to = before[end[node]];
    if (from === to) {
      node = end[node] - 1;
      continue;
    }
    const peer = peers[label[node]];
    if (!functions[peer]) {
      functions[peer] =
        { label: peer, labels: [], self: sides.map(emptyTally), total: sides.map(emptyTally) };
    }
    if (!isSeen[label[node]]) functions[peer].labels.push(label[node]);
    isSeen[label[node]] = 1;
    if (before[node + 1] > from) add(functions[peer].self, from, from + 1);
    if (node < countedUpTo[peer]) continue;
    countedUpTo[peer] = end[node];
    add(functions[peer].total, from, to);
  }
  return functions.filter(each => each && labels[each.label].isCode);
}
