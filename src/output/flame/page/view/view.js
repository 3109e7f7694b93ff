// A view is all that the controls can set. It goes by names and times, so that it also fits a
// later export, and is written as a URL's fragment. Any text at all can be read as one.
/* exported parseView, formatView */

const TEXT_FIELDS = ["event", "vm", "range", "origin", "search", "match", "sort"];
const SWITCH_FIELDS = ["inverted", "base", "table"];

function parseView(fragment) {
  const fields = new URLSearchParams(fragment.replace(/^#/, ""));
  const view = { zoom: fields.getAll("zoom") };
  for (const name of TEXT_FIELDS) view[name] = (fields.get(name) || "").replace(/[\r\n]/g, "");
  for (const name of SWITCH_FIELDS) view[name] = fields.has(name) && fields.get(name) !== "0";
  return view;
}

function formatView(view) {
  const fields = new URLSearchParams();
  for (const name of TEXT_FIELDS) if (view[name]) fields.append(name, view[name]);
  for (const name of SWITCH_FIELDS) if (view[name]) fields.append(name, "1");
  for (const step of view.zoom) fields.append("zoom", step);
  // A chat or a mail would take a last "." or "*" for no part of the link.
  return `#${fields}`.replace(/\*/g, "%2A").replace(/\.$/, "%2E");
}
