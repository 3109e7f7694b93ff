// The samples that a view has chosen, and the words for their figures.
/* exported SampleSelection */
/* global Totals, UprightTree, InvertedTree, percent, points, counted */

class SampleSelection {
  // `top` is the node of a machine, or the root. `range` has slices, or is null for all.
  constructor(profile, { event, top, range, inverted, baseWidths }) {
    const totalsIn = slices => new Totals(profile, { event, top, ...slices });
    this.profile = profile;
    this.range = range;
    this.event = profile.events[event];
    this.isCompared = this.event.isCompared;
    this.now = totalsIn(range || { first: 0, last: profile.sliceCount - 1 });
    this.sides = [this.now];
    if (this.isCompared) {
      this.base = totalsIn({ first: profile.baseSlice, last: profile.baseSlice });
      this.sides = baseWidths ? [this.base, this.now] : [this.now, this.base];
    }
    this.tree = new (inverted ? InvertedTree : UprightTree)(profile, this.sides);
    this.summary = this.summarize();
  }

  // `tallies` are by side, here and below.
  shareOf(tallies, side) {
    return tallies[this.sides.indexOf(side)].weight / (side.all.weight || 1);
  }

  changeOf(tallies) {
    return this.shareOf(tallies, this.now) - this.shareOf(tallies, this.base);
  }

  // A number of samples, or in wall-clock time their seconds.
  amountOf({ samples, weight }, side) {
    const { weightOfSample, secondsOfSample, secondsOfBaseSample } = this.event;
    const seconds = side === this.base ? secondsOfBaseSample : secondsOfSample;
    if (seconds === 0) return counted(samples, "sample", "samples");
    return `${(weight / weightOfSample * seconds).toFixed(3)} s`;
  }

  // The recording's, and in a difference also the base's and the change.
  figuresOf(tallies) {
    const figureOf = side => `${percent(this.shareOf(tallies, side))}, ${
      this.amountOf(tallies[this.sides.indexOf(side)], side)}`;
    if (!this.isCompared) return [figureOf(this.now)];
    return [figureOf(this.now), figureOf(this.base), `${points(this.changeOf(tallies))} points`];
  }

  sentenceOf(tallies) {
    const [now, base, change] = this.figuresOf(tallies);
    return base ? `${now}; base ${base}; ${change}` : now;
  }

  summarize() {
    const { now, base, range } = this;
    let text = `${this.amountOf(now.all, now)} of ${this.event.name}`;
    if (range) {
      const time = slice => (slice * this.profile.sliceSeconds).toFixed(3);
      text += ` from ${time(range.first)} s to ${time(range.last + 1)} s`;
    }
    if (!this.isCompared) return text;
    const gone = base.through(node => !now.hasSamples(node, now.nodes.end[node]));
    const share = percent(gone.weight / (base.all.weight || 1));
    return `${text}; ${share} of the base is in stacks that are gone`;
  }
}
