/* global loadProfile, Page, byId */

// An SVG file is a picture until this has it show the page instead.
function replacePicture() {
  const svg = document.documentElement;
  for (const name of ["viewBox", "width", "height"]) svg.removeAttribute(name);
  byId("picture").remove();
  byId("page").parentNode.removeAttribute("display");
}

loadProfile(byId("profile").textContent).then(profile => {
  if (byId("picture")) replacePicture();
  if (profile.events.length > 0) new Page(profile);
  else byId("summary").textContent = "There are no samples.";
}).catch(error => {
  byId("summary").textContent = `This browser cannot show the graph: ${error}`;
});
