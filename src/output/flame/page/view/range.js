// A view's `range` is "FROM-TO", in seconds after its `origin` on the recording's clock. So it
// means the same samples in an export that starts at another time.
/* exported rangeFields, findRange */
/* global quoted */

// Of a slice. Times are written to the microsecond.
const ROUNDING = 0.01;

const secondsText = seconds => String(Number(seconds.toFixed(6)));

function rangeFields({ sliceSeconds, startSeconds }, slices) {
  if (!slices) return { range: "", origin: "" };
  const times = [slices.first, slices.last + 1].map(slice => secondsText(slice * sliceSeconds));
  return { range: times.join("-"), origin: secondsText(startSeconds) };
}

// Gives the `slices`, or null for all, and perhaps a `note`.
function findRange({ sliceSeconds, sliceCount, startSeconds }, { range, origin }) {
  if (range === "") return { slices: null };
  const shift = origin === "" ? 0 : Number(origin) - startSeconds;
  const [from, to] = (/^([\d.]+)-([\d.]+)$/.exec(range) || []).slice(1)
    .map(time => (Number(time) + shift) / sliceSeconds);
  if (!(from < to)) return { slices: null, note: `${quoted(range)} is no range of seconds.` };
  const first = Math.floor(from + ROUNDING);
  const last = Math.max(first, Math.ceil(to - ROUNDING) - 1);
  if (last < 0 || first >= sliceCount) {
    return { slices: null, note: "The link's range of time is outside this profile." };
  }
  const slices = { first: Math.max(first, 0), last: Math.min(last, sliceCount - 1) };
  const isCut = first < 0 || last >= sliceCount;
  return { slices, note: isCut && "Part of the link's range of time is outside this profile." };
}
