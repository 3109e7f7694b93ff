// Finds the event, the machine and the range that a view names.
/* exported Choices */
/* global ROOT, childrenOf, findRange, quoted, rangeFields */

// Two events can have one name.
function madeDistinct(names) {
  const uses = new Map();
  return names.map(name => {
    uses.set(name, (uses.get(name) || 0) + 1);
    return uses.get(name) > 1 ? `${name} (${uses.get(name)})` : name;
  });
}

class Choices {
  constructor(profile) {
    const { events, labels, nodes } = profile;
    this.profile = profile;
    this.tops = [ROOT, ...childrenOf(nodes, ROOT)];
    this.events = madeDistinct(events.map(event => event.name));
    this.machines = this.tops.map(node => labels[nodes.label[node]].name);
    // As a view has them. A VM that is called "[host]" keeps its prefix.
    this.vms = this.machines.map((name, index) => {
      const bare = name.replace(/^VM /, "");
      return index === 0 ? "" : this.machines.includes(bare) ? name : bare;
    });
  }

  // What this profile lacks gets one of the `notes`, and is not among the view's `kept` fields.
  find(view) {
    const event = view.event === "" ? 0 : this.events.indexOf(view.event);
    const machine = this.vms.indexOf(view.vm);
    const { slices, note } = findRange(this.profile, view);
    return {
      event: Math.max(event, 0),
      machine: Math.max(machine, 0),
      top: this.tops[Math.max(machine, 0)],
      range: slices,
      notes: [
        event < 0 && `This profile has no event ${quoted(view.event)}.`,
        machine < 0 && `This profile has no samples of ${quoted(view.vm)}.`,
        note,
      ].filter(Boolean),
      kept: {
        event: event < 0 ? "" : view.event,
        vm: machine < 0 ? "" : view.vm,
        ...note ? rangeFields(this.profile, slices) : {},
      },
    };
  }
}
