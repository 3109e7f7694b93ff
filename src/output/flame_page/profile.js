// Unpacks the profile. flame_data.cpp writes it, and describes the format.
/* exported loadProfile */

const HAS_CHILDREN = 1;
const HAS_NEXT_SIBLING = 2;
const HAS_CELLS = 4;
const FLAG_BITS = 3;

class Column {
  constructor(bytes) {
    this.bytes = bytes;
    this.position = 0;
  }

  // Shifts would cut a number to 32 bits.
  number() {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = this.bytes[this.position++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  }

  signedNumber() {
    const folded = this.number();
    return folded % 2 ? -(folded + 1) / 2 : folded / 2;
  }

  list(readItem) {
    const items = [];
    for (let count = this.number(); count > 0; count--) items.push(readItem());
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
  const packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  return new Column(new Uint8Array(await new Response(stream).arrayBuffer()));
}

function readHead(head, texts) {
  let used = 0;
  const text = () => texts[used++];
  const readKey = () => ({ name: text(), color: text() });
  const readEvent = () => ({
    name: text(), weightOfSample: head.number(), isCompared: head.number() === 1,
  });
  const readLabel = () => ({
    name: text(), dso: text(), color: text(), realm: head.number(),
    callees: head.list(() => head.number()),
  });
  return {
    title: text(),
    realms: head.list(readKey),
    changes: head.list(() => ({ ...readKey(), below: head.signedNumber() / 1e4 })),
    events: head.list(readEvent),
    labels: head.list(readLabel),
    sliceCount: head.number(),
    sliceSeconds: head.number() / 1e9,
    nodeCount: head.number(),
    cellCount: head.number(),
  };
}

// Nodes are in preorder: a node's subtree is the nodes from itself up to its `end`.
function readNodes(profile, column) {
  const count = profile.nodeCount;
  const label = new Int32Array(count);
  const parent = new Int32Array(count);
  const end = new Int32Array(count);
  const rank = new Int32Array(count);
  const flags = new Uint8Array(count);
  end[0] = count;
  let caller = 0;
  let firstRank = 0;
  for (let node = 1; node < count; node++) {
    const code = column.number();
    flags[node] = code & ((1 << FLAG_BITS) - 1);
    rank[node] = firstRank + (code >>> FLAG_BITS);
    label[node] = profile.labels[label[caller]].callees[rank[node]];
    parent[node] = caller;
    if (code & HAS_CHILDREN) {
      caller = node;
      firstRank = 0;
      continue;
    }
    let finished = node;
    while (finished !== 0 && !(flags[finished] & HAS_NEXT_SIBLING)) {
      end[finished] = node + 1;
      finished = parent[finished];
    }
    end[finished] = node + 1;
    caller = parent[finished];
    firstRank = rank[finished] + 1;
  }
  return { label, parent, end, flags };
}

// A cell has the samples of one stack, in one event and one slice of time.
function readCells(profile, places, counts, weights) {
  const cells = {
    node: new Int32Array(profile.cellCount),
    event: new Uint16Array(profile.cellCount),
    slice: new Uint16Array(profile.cellCount),
    samples: new Float64Array(profile.cellCount),
    weight: new Float64Array(profile.cellCount),
  };
  const slicesWithBase = profile.sliceCount + 1;
  let cell = 0;
  for (let node = 0; node < profile.nodeCount; node++) {
    let more = profile.nodes.flags[node] & HAS_CELLS;
    for (let place = -1; more; cell++) {
      place += 1 + places.number();
      const count = counts.number();
      const event = Math.floor(place / slicesWithBase);
      const samples = 1 + Math.floor(count / 2);
      more = count % 2;
      cells.node[cell] = node;
      cells.event[cell] = event;
      cells.slice[cell] = place % slicesWithBase;
      cells.samples[cell] = samples;
      cells.weight[cell] = samples * profile.events[event].weightOfSample + weights.signedNumber();
    }
  }
  return cells;
}

async function loadProfile(base64) {
  const file = await unpack(base64);
  const texts = new TextDecoder("utf-8", { ignoreBOM: true }).decode(file.column().bytes);
  const profile = readHead(file.column(), texts.split("\n"));
  profile.baseSlice = profile.sliceCount;
  profile.nodes = readNodes(profile, file.column());
  profile.cells = readCells(profile, file.column(), file.column(), file.column());
  return profile;
}
