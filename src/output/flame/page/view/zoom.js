// Names a box by the steps that lead to it from the root, and finds it again.
/* exported stepsTo, followSteps, zoomToShow */
/* global clipped */

// No name has a control character.
const QUALIFIER = "\t";
const LONGEST_STEP = 500;
const LEAST_SHARE_SHOWN = 0.04;

const stepNameOf = label => clipped(label.name, LONGEST_STEP);

function labelsCalled(labels, name, dso) {
  const found = [];
  labels.forEach((label, index) => {
    if (label.dso === dso && stepNameOf(label) === name) found.push(index);
  });
  return found;
}

function childrenCalled(box, name) {
  return box.children.filter(child => stepNameOf(box.tree.profile.labels[child.label]) === name);
}

// A step is a name. Where a sibling has the same, the file follows, and which of the labels with
// both it is.
function stepsTo(target) {
  const { labels } = target.tree.profile;
  return target.path.slice(1).map(box => {
    const name = stepNameOf(labels[box.label]);
    if (childrenCalled(box.caller, name).length === 1) return name;
    const { dso } = labels[box.label];
    return [name, dso, labelsCalled(labels, name, dso).indexOf(box.label)].join(QUALIFIER);
  });
}

// Gives the last `box` that the steps reach, and the name that is `missing` there, if any.
function followSteps(root, steps) {
  const { labels } = root.tree.profile;
  let box = root;
  for (const step of steps) {
    const [name, dso, number] = step.split(QUALIFIER, 3);
    const named = childrenCalled(box, name);
    if (named.length === 0) return { box, missing: name };
    const inFile = named.filter(child => labels[child.label].dso === dso);
    const label = inFile.length > 1 && labelsCalled(labels, name, dso)[Number(number)];
    box = inFile.find(child => child.label === label) || inFile[0] || named[0];
  }
  return { box, missing: null };
}

// The present zoom if `target` is wide enough in it, and else the widest in which it is.
function zoomToShow(target, present) {
  const fitting = target.path.filter(box => target.weight >= LEAST_SHARE_SHOWN * box.weight);
  return fitting.includes(present) ? present : fitting[0];
}
