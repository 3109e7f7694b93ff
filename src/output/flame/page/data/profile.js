// Unpacks the profile. flame_data.cpp writes it, and describes the format.
/* exported loadProfile, childrenOf, ROOT */

const ROOT = 0;
const HAS_CHILDREN = 1;
const HAS_NEXT_SIBLING = 2;
const HAS_CELLS = 4;
const FLAG_BITS = 3;
const NO_RANK = -1;

class Column {
  constructor(bytes) {
    this.bytes = bytes;
    this.position = 0;
  }

  // Shifts would cut a number to 32 bits.
  number() {
    const byte = this.bytes[this.position++];
    return byte & 128 ? (byte & 127) + 128 * this.number() : byte;
  }

  signedNumber() {
    const folded = this.number();
    return folded & 1 ? -(folded + 1) / 2 : folded / 2;
  }

  list(readItem) {
    const items = [];
    for (let count = this.number(); count > 0; count--) items.push(readItem(items.length));
    return items;
  }

  column() {
    const size = this.number();
    this.position += size;
    return new Column(this.bytes.subarray(this.position - size, this.position));
  }
}

async function unpack(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  return new Column(new Uint8Array(await new Response(stream).arrayBuffer()));
}

function readHead(head, texts) {
  let used = 0;
  const text = () => texts[used++];
  const readKey = () => ({ name: text(), color: text() });
  const readEvent = () => ({
    name: text(), weightOfSample: head.number(), isCompared: head.number() === 1,
    secondsOfSample: head.number() / 1e9, secondsOfBaseSample: head.number() / 1e9,
  });
  // A label's `peer` is the first that stands for the same function, on whatever machine.
  const readLabel = index => ({
    name: text(), dso: text(), color: text(), realm: head.number(),
    isCode: head.number() === 1, peer: index - head.number(),
    callees: head.list(() => head.number()),
  });
  return {
    title: text(),
    realms: head.list(readKey),
    changes: head.list(() => ({ ...readKey(), below: head.signedNumber() / 1e4 })),
    events: head.list(readEvent),
    labels: head.list(readLabel),
    startSeconds: head.number() / 1e9,
    sliceCount: head.number(),
    sliceSeconds: head.number() / 1e9,
    nodeCount: head.number(),
    cellCount: head.number(),
  };
}

// A cell has the samples of one stack, in one event and one slice of time. They come in the order
// of their nodes.
class Cells {
  constructor(profile, places, counts, weights) {
    Object.assign(this, { places, counts, weights });
    this.events = profile.events;
    this.slicesWithBase = profile.sliceCount + 1;
    this.size = 0;
    this.event = new Uint16Array(profile.cellCount);
    this.slice = new Uint16Array(profile.cellCount);
    this.realm = new Uint8Array(profile.cellCount);
    this.samples = new Float64Array(profile.cellCount);
    this.weight = new Float64Array(profile.cellCount);
  }

  readThoseOfNode(realm) {
    for (let place = -1, hasMore = true; hasMore; this.size++) {
      place += 1 + this.places.number();
      const count = this.counts.number();
      const event = Math.floor(place / this.slicesWithBase);
      const samples = 1 + Math.floor(count / 2);
      hasMore = (count & 1) === 1;
      this.event[this.size] = event;
      this.slice[this.size] = place - event * this.slicesWithBase;
      this.realm[this.size] = realm;
      this.samples[this.size] = samples;
      this.weight[this.size] =
        samples * this.events[event].weightOfSample + this.weights.signedNumber();
    }
  }
}

// With millions of nodes, look-ups in objects would take most of the page's time to open.
function flatTablesOf(labels) {
  let count = 0;
  return {
    realms: Uint8Array.from(labels, label => label.realm),
    callees: Int32Array.from(labels.flatMap(label => label.callees)),
    firstCallee: Int32Array.from(labels, label => {
      count += label.callees.length;
      return count - label.callees.length;
    }),
  };
}

// Nodes are in preorder: a node's subtree is the nodes from itself up to its `end`.
function readNodes({ nodeCount, labels, cells }, column) {
  const { realms, callees, firstCallee } = flatTablesOf(labels);
  const label = new Int32Array(nodeCount);
  const parent = new Int32Array(nodeCount);
  const end = new Int32Array(nodeCount);
  const firstCell = new Int32Array(nodeCount + 1);
  const nextRanks = []; // of each open node: the least that its next sibling can have, or none
  let caller = 0;
  let leastRank = 0;
  for (let node = 1; node < nodeCount; node++) {
    const code = column.number();
    const rank = leastRank + (code >>> FLAG_BITS);
    label[node] = callees[firstCallee[label[caller]] + rank];
    parent[node] = caller;
    if (code & HAS_CELLS) cells.readThoseOfNode(realms[label[node]]);
    firstCell[node + 1] = cells.size;

    nextRanks.push(code & HAS_NEXT_SIBLING ? rank + 1 : NO_RANK);
    caller = node;
    leastRank = code & HAS_CHILDREN ? 0 : NO_RANK;
    for (; leastRank === NO_RANK && caller !== 0; caller = parent[caller]) {
      end[caller] = node + 1;
      leastRank = nextRanks.pop();
    }
  }
  end[0] = nodeCount;
  return { label, parent, end, firstCell };
}

function childrenOf(nodes, node) {
  const children = [];
  for (let child = node + 1; child < nodes.end[node]; child = nodes.end[child]) {
    children.push(child);
  }
  return children;
}

async function loadProfile(base64) {
  const file = await unpack(base64);
  const texts = new TextDecoder("utf-8", { ignoreBOM: true }).decode(file.column().bytes);
  const profile = readHead(file.column(), texts.split("\n"));
  profile.baseSlice = profile.sliceCount;
  profile.peers = Int32Array.from(profile.labels, label => label.peer);
  const nodes = file.column();
  profile.cells = new Cells(profile, file.column(), file.column(), file.column());
  profile.nodes = readNodes(profile, nodes);
  return profile;
}
