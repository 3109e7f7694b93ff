// Names a box by the steps that lead to it from the root, and finds it again.
/* exported stepsTo, followSteps, zoomToShow */

// No name has a control character.
const QUALIFIER = "\t";
const LEAST_SHARE_SHOWN = 0.04;

// The name, the file, and which of the labels with both it is.
function qualifiedName(labels, index) {
  const { name, dso } = labels[index];
  const twins = labels.slice(0, index).filter(other => other.name === name && other.dso === dso);
  return [name, dso, twins.length].join(QUALIFIER);
}

function childrenCalled(box, name) {
  return box.children.filter(child => box.tree.profile.labels[child.label].name === name);
}

// A step is a name, with qualifiers only where a sibling has the same.
function stepsTo(target) {
  const { labels } = target.tree.profile;
  return target.path.slice(1).map(box => {
    const { name } = labels[box.label];
    return childrenCalled(box.caller, name).length > 1 ? qualifiedName(labels, box.label) : name;
  });
}

// Gives the last `box` that the steps reach, and the name that is `missing` there, if any.
function followSteps(root, steps) {
  const { labels } = root.tree.profile;
  let box = root;
  for (const step of steps) {
    const [name, dso] = step.split(QUALIFIER);
    const named = childrenCalled(box, name);
    if (named.length === 0) return { box, missing: name };
    const inFile = named.filter(child => labels[child.label].dso === dso);
    box = inFile.find(child => qualifiedName(labels, child.label) === step) ||
      inFile[0] || named[0];
  }
  return { box, missing: null };
}

// The present zoom if `target` is wide enough in it, and else the widest in which it is.
function zoomToShow(target, present) {
  const fitting = target.path.filter(box => target.weight >= LEAST_SHARE_SHOWN * box.weight);
  return fitting.includes(present) ? present : fitting[0];
}
