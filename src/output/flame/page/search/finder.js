// Finds the labels that a search means. Machines, levels and commands are no matches.
/* exported LabelFinder */
/* global parseQuery, PatternRun */

class LabelFinder {
  // `onReady` is called when find() has more to say about a search that was pending.
  constructor(labels, onReady) {
    this.names = labels.map(({ isCode, name }) => isCode ? name : null);
    this.onReady = onReady;
    this.finding = null;
    this.run = null;
  }

  // Gives what was `typed`, its `kind`, and at most one of `marked` by label, `fault` and
  // `isPending`. It is the same object for as long as nothing changes.
  find(typed) {
    if (this.finding && this.finding.typed === typed) return this.finding;
    if (this.run) this.run.stop();
    const query = parseQuery(typed);
    const { kind, test, fault } = query;
    const marked = test && Uint8Array.from(this.names, name => name !== null && test(name));
    const isPending = kind === "pattern";
    this.finding = { typed, kind, marked, fault, isPending };
    this.run = isPending && new PatternRun(query, this.names, outcome => {
      this.finding = { typed, kind, ...outcome };
      this.onReady();
    });
    return this.finding;
  }
}
