// Shows a view. Every control asks for a new one, so that address, controls and graph agree.
/* exported Page */
/* global Address, Choices, Controls, Cursor, FunctionTable, Graph, LabelFinder, Matches,
   SampleSelection, TimeStrip, Tooltip, MATCH_COLOR, byId, detailsOf, spokenDetailsOf, followSteps,
   functionsIn, queryOfName, quoted, rangeFields, shownNameOf, stepsTo, zoomToShow */

// Has `make` run again only when it is given something else.
function remembering(make) {
  let last = null;
  return (...inputs) => {
    if (!last || inputs.some((input, index) => input !== last.inputs[index])) {
      last = { inputs, made: make(...inputs) };
    }
    return last.made;
  };
}

class Page {
  constructor(profile) {
    this.profile = profile;
    this.choices = new Choices(profile);
    this.select = remembering(key => new SampleSelection(profile, JSON.parse(key)));
    this.finder = new LabelFinder(profile.labels, () => this.showFinding());
    this.search = remembering((selection, finding) => new Matches(selection, finding));
    this.functionsIn = remembering(functionsIn);
    this.address = new Address(view => this.show(view));
    this.makeControls();
    this.makeGraph();
    this.show(this.address.view);
    new ResizeObserver(() => this.draw()).observe(byId("scroller"));
    this.followPixelRatio();
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  makeControls() {
    const { profile } = this;
    this.controls = new Controls(profile.title, this.choices, {
      go: (changes, gesture) => this.go(changes, gesture),
      step: direction => this.stepToMatch(direction),
      endGesture: () => this.address.endGesture(),
    });
    byId("time").hidden = profile.sliceCount < 2;
    this.strip = new TimeStrip(byId("time"), profile,
      (slices, gesture) => this.go(rangeFields(profile, slices), gesture));
    this.countStrip = remembering((event, top) => this.strip.count(event, top));
    this.table = new FunctionTable(byId("functions"), {
      onSort: sort => this.go({ sort }),
      onPick: name => this.go(
        { search: this.view.search === queryOfName(name) ? "" : queryOfName(name) }),
    });
  }

  makeGraph() {
    const zoomTo = box => this.go({ zoom: stepsTo(box) });
    this.tooltip = new Tooltip(byId("tooltip"));
    this.graph = new Graph(byId("scroller"), {
      onClick: box => {
        zoomTo(box);
        this.cursor.moveTo(box, true);
      },
      onHover: (box, { clientX, clientY }) => {
        if (box) this.tooltip.show(detailsOf(this.selection, box), clientX, clientY);
        else this.resetTooltip();
      },
      onScroll: () => this.resetTooltip(),
    });
    this.cursor = new Cursor(byId("frames"), this.graph, {
      describe: box => spokenDetailsOf(this.selection, box),
      onZoom: zoomTo,
      onChange: () => this.resetTooltip(),
    });
    byId("finder").addEventListener("focusout", () => this.tooltip.hide());
    // A frame's focus shows only to those who use keys.
    for (const kind of ["keydown", "pointerdown"]) {
      document.addEventListener(kind, () => {
        this.usesKeys = kind === "keydown";
        byId("frames").classList.toggle("keys", this.usesKeys);
      }, { capture: true });
    }
  }

  // The ratio changes when the window moves to another screen.
  followPixelRatio() {
    matchMedia(`(resolution: ${window.devicePixelRatio}dppx)`).addEventListener("change", () => {
      this.draw();
      this.followPixelRatio();
    }, { once: true });
  }

  go(changes, gesture) {
    const keepsMatch = "sort" in changes || "table" in changes;
    const view = { ...this.view, ...keepsMatch ? {} : { match: "" }, ...changes };
    this.address.write(view, gesture);
    this.show(view);
  }

  show(view) {
    const found = this.choices.find(view);
    const { event, top, range } = found;
    this.askedView = view;
    this.earlyStep = 0;
    this.view = { ...view, ...found.kept };
    this.selection = this.select(
      JSON.stringify({ event, top, range, inverted: view.inverted, baseWidths: view.base }));
    this.matches = this.search(this.selection, this.finder.find(view.search));
    this.match = this.matches.boxes[Number(view.match) - 1];
    // The view keeps its zoom, which another range or event may bring back.
    const { box, missing } = followSteps(this.selection.tree.root, view.zoom);
    this.zoomed = box;
    if (missing !== null) {
      found.notes.push(`The zoom stops before ${quoted(missing)}, which has no samples here.`);
    }

    this.countStrip(event, top);
    this.controls.show(view, found, this.selection);
    this.controls.showSearch(this.matches, this.match ? Number(view.match) : 0);
    if (view.table) this.table.show(this.selection, this.functionsIn(box), this.matches, view.sort);
    this.draw();
    if (this.graph.layout.places.has(this.match)) this.cursor.moveTo(this.match);
  }

  // Enter may have come before the pattern's matches.
  showFinding() {
    const { earlyStep } = this;
    this.show(this.askedView);
    if (earlyStep !== 0) this.stepToMatch(earlyStep);
  }

  draw() {
    if (!byId("time").hidden) this.strip.show(this.selection.range);
    this.graph.show(this.zoomed, this.matches.leadsToMatch,
      box => ({ name: shownNameOf(this.profile.labels[box.label]), color: this.colorOf(box) }));
    this.cursor.settle(this.zoomed);
    this.resetTooltip();
  }

  stepToMatch(direction) {
    const { boxes, isPending } = this.matches;
    if (isPending) this.earlyStep = direction;
    if (boxes.length === 0) return;
    const from = this.match ? boxes.indexOf(this.match) : Math.min(-direction, 0);
    const index = (from + direction + boxes.length) % boxes.length;
    const zoom = stepsTo(zoomToShow(boxes[index], this.zoomed));
    this.go({ match: String(index + 1), zoom }, "stepping");
    if (!byId("finder").contains(document.activeElement)) this.cursor.moveTo(this.cursor.box, true);
  }

  colorOf(box) {
    const { selection, profile } = this;
    if (this.matches.marked[box.label]) return MATCH_COLOR;
    if (!selection.isCompared) return profile.labels[selection.tree.labelsOf(box)[0]].color;
    const change = selection.changeOf(box.tallies);
    return profile.changes.find(step => change < step.below).color;
  }

  // Runs whenever frames move, so that no tooltip outlives its frame. The pointer's comes back
  // when the pointer moves, and the keyboard's goes with its frame while that can be seen.
  resetTooltip() {
    const { cursor } = this;
    const isOnMatch = cursor.box === this.match;
    byId("frames").classList.toggle("on-match", isOnMatch);
    this.tooltip.hide();
    const isFound = isOnMatch && byId("finder").contains(document.activeElement);
    if (!isFound && !(cursor.hasFocus && this.usesKeys)) return;
    const { left, width, top, height } = cursor.element.getBoundingClientRect();
    const area = byId("scroller").getBoundingClientRect();
    const y = top + height / 2;
    if (y < area.top || y > area.bottom) return;
    // On the root's side, it hides none of what the keys lead to next.
    const details = detailsOf(this.selection, cursor.box);
    this.tooltip.show(details, left + width / 2, y, this.view.inverted);
  }
}
