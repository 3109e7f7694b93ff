/* exported byId, element, withAttributes, swatchOf, setText, hasModifier */

const byId = id => document.getElementById(id);

// In an SVG file, createElement() would not make HTML. A string in `content` stays text.
function element(tag, ...content) {
  const made = document.createElementNS("http://www.w3.org/1999/xhtml", tag);
  made.append(...content);
  return made;
}

function withAttributes(target, attributes) {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, value);
  return target;
}

function swatchOf(color) {
  const swatch = element("i");
  swatch.style.background = color;
  return swatch;
}

// A screen reader would read a status again that is set to what it was.
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

// Such keys are the browser's: Alt with an arrow is Back or Forward.
const hasModifier = event =>
  (event.altKey || event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
