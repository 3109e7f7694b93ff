/* exported percent, points, counted, clipped, quoted */

const percent = share => `${(100 * share).toFixed(2)}%`;
const counted = (count, one, many) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

function points(change) {
  const size = Math.abs(100 * change).toFixed(2);
  return Number(size) === 0 ? size : `${change < 0 ? "-" : "+"}${size}`;
}

// A name or a link can have megabytes, which a browser takes seconds to lay out. The cut leaves
// no half of a character.
function clipped(text, most) {
  return text.length <= most ? text : `${text.slice(0, most).replace(/[\ud800-\udbff]$/, "")}…`;
}

// For what a note repeats of a link.
const LONGEST_QUOTE = 60;
const quoted = text => `“${clipped(text, LONGEST_QUOTE)}”`;
