// What is said of a box, in its tooltip and to a screen reader.
/* exported detailsOf, spokenDetailsOf, shownNameOf, originOf */
/* global element, clipped */

const MOST_ORIGINS = 3;
const LONGEST_NAME = 1000;

const shownNameOf = label => clipped(label.name, LONGEST_NAME);

// Of one function's labels: "guest kernel, host kernel", or "host user, libc.so.6".
function originOf({ labels, realms }, indices) {
  const distinct = wordOf => Array.from(new Set(indices.map(index => wordOf(labels[index]))));
  const files = distinct(label => label.dso);
  return [...distinct(label => realms[label.realm].name), ...files.length === 1 ? files : []]
    .filter(Boolean).slice(0, MOST_ORIGINS).join(", ");
}

// Pairs of a heading and tallies. An inverted box has only the self time of the function from
// which it hangs.
function measuresOf({ profile, sides, tree }, box) {
  if (tree.isInverted && box.caller) {
    return [[box.caller === tree.root ? "Self" : "Self time by this path", box.tallies]];
  }
  const total = ["Total", box.tallies];
  if (!profile.labels[box.label].isCode) return [total];
  return [total, ["Self", sides.map(side => side.ownOf([box.node]))]];
}

function headOf({ profile, tree }, box) {
  return [shownNameOf(profile.labels[box.label]), originOf(profile, tree.labelsOf(box))]
    .filter(Boolean);
}

function detailsOf(selection, box) {
  const cells = (tag, texts) => texts.map(text => element(tag, text));
  const rows = measuresOf(selection, box).map(([heading, tallies]) =>
    element("tr", element("th", heading), ...cells("td", selection.figuresOf(tallies))));
  if (selection.isCompared) {
    rows.unshift(element("tr", ...cells("th", ["", "Now", "Base", "Change"])));
  }
  return [...cells("div", headOf(selection, box)), element("table", ...rows)];
}

function spokenDetailsOf(selection, box) {
  const measures = measuresOf(selection, box)
    .map(([heading, tallies]) => `${heading} ${selection.sentenceOf(tallies)}`);
  return [...headOf(selection, box), ...measures].join(". ");
}
