// Connects the controls with the graph, and words its figures.
/* global loadProfile, Totals, childrenOf, rootBox, ROOT, Graph, TimeStrip, MATCH_COLOR */

const TOOLTIP_DISTANCE = 14;

const byId = id => document.getElementById(id);
const percent = share => `${(100 * share).toFixed(2)}%`;
const countOfSamples = count => `${count.toLocaleString("en")} sample${count === 1 ? "" : "s"}`;

// In an SVG file, createElement() would not make HTML.
function element(tag, ...content) {
  const made = document.createElementNS("http://www.w3.org/1999/xhtml", tag);
  made.append(...content);
  return made;
}

// Text matches in any case. So does a pattern, which is text until it is complete.
function matcherOf(query) {
  const [, pattern] = /^\/(.+)\/$/.exec(query) || [];
  const text = query.toLowerCase();
  const hasText = name => name.toLowerCase().includes(text);
  if (!pattern) return hasText;
  try {
    const expression = new RegExp(pattern, "i");
    return name => expression.test(name);
  } catch (error) {
    return hasText;
  }
}

class Page {
  constructor(profile) {
    this.profile = profile;
    this.machines = [ROOT, ...childrenOf(profile.nodes, ROOT)];
    this.zoom = []; // labels, which outlast a change of the samples
    this.range = null;
    this.graph = new Graph(byId("scroller"), {
      onZoom: labels => {
        this.zoom = labels;
        this.draw();
      },
      onHover: (box, event) => this.showTooltip(box, event),
    });
    this.strip = new TimeStrip(byId("strip"), profile, range => {
      this.range = range;
      this.count();
    });
    this.fillControls();
    this.listen();
    this.count();
  }

  fillControls() {
    const { title, events, labels, nodes, sliceCount } = this.profile;
    const offer = (id, names, isChoice) => {
      byId(id).append(...names.map(name => element("option", name)));
      byId(`${id}-choice`).hidden = !isChoice;
    };
    byId("title").textContent = title;
    byId("strip").hidden = sliceCount < 2;
    offer("event", events.map(event => event.name), events.length > 1);
    offer("machine", this.machines.map(node => labels[nodes.label[node]].name),
      this.machines.length > 2);
  }

  listen() {
    for (const id of ["event", "base-widths"]) {
      byId(id).addEventListener("change", () => this.count());
    }
    for (const id of ["machine", "inverted"]) {
      byId(id).addEventListener("change", () => {
        this.zoom = [];
        this.count();
      });
    }
    byId("search").addEventListener("input", () => this.search());
    byId("reset").addEventListener("click", () => this.reset());
    document.addEventListener("keydown", event => {
      if (event.key === "Escape") this.reset();
      if (event.key !== "/" || event.target === byId("search")) return;
      event.preventDefault();
      byId("search").focus();
    });
    new ResizeObserver(() => this.draw()).observe(byId("scroller"));
    this.followPixelRatio();
  }

  // The ratio changes when the window moves to another screen.
  followPixelRatio() {
    matchMedia(`(resolution: ${window.devicePixelRatio}dppx)`).addEventListener("change", () => {
      this.draw();
      this.followPixelRatio();
    }, { once: true });
  }

  reset() {
    this.zoom = [];
    this.range = null;
    byId("search").value = "";
    this.count();
  }

  // Each of count(), search() and draw() goes on to the next.
  count() {
    const { profile } = this;
    const event = byId("event").selectedIndex;
    const top = this.machines[byId("machine").selectedIndex];
    const totalsIn = slices => new Totals(profile, { event, top, ...slices });
    this.event = profile.events[event];
    this.now = totalsIn(this.range || { first: 0, last: profile.sliceCount - 1 });
    this.sides = [this.now];
    if (this.event.isCompared) {
      this.base = totalsIn({ first: profile.baseSlice, last: profile.baseSlice });
      this.sides = byId("base-widths").checked ? [this.base, this.now] : [this.now, this.base];
    }
    this.root = rootBox(profile.nodes, this.sides, byId("inverted").checked);
    this.strip.count(event, top);
    byId("base-choice").hidden = !this.event.isCompared;
    byId("summary").textContent = this.summary();
    this.showLegend();
    this.search();
  }

  search() {
    const { labels, nodes } = this.profile;
    const query = byId("search").value;
    const matches = matcherOf(query);
    this.marked = labels.map((label, index) => query !== "" && index > 0 && matches(label.name));
    const matchedIn = side => side.through(node => this.marked[nodes.label[node]]);
    byId("matched").textContent =
      query === "" ? "" : `Matched: ${this.figures(this.sides.map(matchedIn)).join("; ")}`;
    this.draw();
  }

  draw() {
    const path = [this.root];
    for (const label of this.zoom) {
      const box = path[path.length - 1].children.find(child => child.label === label);
      if (!box) break;
      path.push(box);
    }
    byId("tooltip").hidden = true;
    if (!byId("strip").hidden) this.strip.show(this.range);
    this.graph.show(path, byId("inverted").checked,
      box => ({ name: this.profile.labels[box.label].name, color: this.colorOf(box) }));
  }

  // Of tallies by side, that of `side` with its share.
  pick(tallies, side) {
    const { samples, weight } = tallies[this.sides.indexOf(side)];
    return { samples, weight, share: weight / (side.all.weight || 1) };
  }

  // A number of samples, or in wall-clock time their seconds.
  amountOf({ samples, weight }, side) {
    const { weightOfSample, secondsOfSample, secondsOfBaseSample } = this.event;
    const seconds = side === this.base ? secondsOfBaseSample : secondsOfSample;
    if (seconds === 0) return countOfSamples(samples);
    return `${(weight / weightOfSample * seconds).toFixed(3)} s`;
  }

  changeOf(tallies) {
    return this.pick(tallies, this.now).share - this.pick(tallies, this.base).share;
  }

  colorOf(box) {
    if (this.marked[box.label]) return MATCH_COLOR;
    if (!this.event.isCompared) return this.profile.labels[box.label].color;
    const change = this.changeOf(box.tallies);
    return this.profile.changes.find(step => change < step.below).color;
  }

  figures(tallies) {
    const figureOf = side => {
      const tally = this.pick(tallies, side);
      return `${percent(tally.share)}, ${this.amountOf(tally, side)}`;
    };
    if (!this.event.isCompared) return [figureOf(this.now)];
    const points = 100 * this.changeOf(tallies);
    return [figureOf(this.now), `base ${figureOf(this.base)}`,
      `${points < 0 ? "" : "+"}${points.toFixed(2)} points`];
  }

  summary() {
    const { now, base, range } = this;
    let text = `${this.amountOf(now.all, now)} of ${this.event.name}`;
    if (range) {
      const time = slice => (slice * this.profile.sliceSeconds).toFixed(3);
      text += ` from ${time(range.first)} s to ${time(range.last + 1)} s`;
    }
    if (!this.event.isCompared) return text;
    const gone = base.through(node => now.of(node).samples === 0).weight / (base.all.weight || 1);
    return `${text}; ${percent(gone)} of the base is in stacks that are gone`;
  }

  showLegend() {
    const { realms, changes } = this.profile;
    const keys = (this.event.isCompared ? changes : realms).filter(key => key.name !== "");
    byId("legend").replaceChildren(...keys.map(({ name, color }) => {
      const swatch = element("i");
      swatch.style.background = color;
      return element("span", swatch, name);
    }));
  }

  showTooltip(box, { clientX, clientY }) {
    const tooltip = byId("tooltip");
    tooltip.hidden = !box;
    if (!box) return;
    const { name, dso, realm } = this.profile.labels[box.label];
    const origin = [this.profile.realms[realm].name, dso].filter(Boolean).join(", ");
    const lines = [name, origin, ...this.figures(box.tallies)];
    if (dso && !byId("inverted").checked) lines.push(`self ${this.ownFigure(box)}`);
    tooltip.replaceChildren(...lines.filter(Boolean).map(line => element("div", line)));

    const beside = (pointer, size, room) => Math.max(0, pointer + TOOLTIP_DISTANCE + size < room
      ? pointer + TOOLTIP_DISTANCE : pointer - TOOLTIP_DISTANCE - size);
    tooltip.style.left = "0";
    tooltip.style.left = `${beside(clientX, tooltip.offsetWidth, window.innerWidth)}px`;
    tooltip.style.top = `${beside(clientY, tooltip.offsetHeight, window.innerHeight)}px`;
  }

  // On the side that gives the widths.
  ownFigure(box) {
    const own = field => box.children.reduce(
      (rest, child) => rest - child.tallies[0][field], box.tallies[0][field]);
    const amount = this.amountOf({ samples: own("samples"), weight: own("weight") }, this.sides[0]);
    return `${percent(own("weight") / (this.root.weight || 1))}, ${amount}`;
  }
}

// An SVG file is a picture until this has it show the page instead.
function replacePicture() {
  const svg = document.documentElement;
  for (const name of ["viewBox", "width", "height"]) svg.removeAttribute(name);
  byId("picture").remove();
  byId("page").parentNode.removeAttribute("display");
}

loadProfile(byId("profile").textContent).then(profile => {
  if (byId("picture")) replacePicture();
  if (profile.events.length > 0) new Page(profile);
  else byId("summary").textContent = "There are no samples.";
}).catch(error => {
  byId("summary").textContent = `This browser cannot show the graph: ${error}`;
});
