/* exported clearCanvas, themeColor, MATCH_COLOR */

const MATCH_COLOR = "#e08af0";

// One of the style sheet's variables, which follow the light or dark scheme.
const themeColor = (canvas, name) => getComputedStyle(canvas).getPropertyValue(`--${name}`);

// Gives the canvas a pixel for each of the screen's. The context that is returned counts in CSS's.
function clearCanvas(canvas) {
  const ratio = window.devicePixelRatio;
  canvas.width = Math.round(canvas.clientWidth * ratio);
  canvas.height = Math.round(canvas.clientHeight * ratio);
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  context.textBaseline = "middle";
  return context;
}
