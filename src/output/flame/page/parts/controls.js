// The page's head. Controls hold no state: each asks for a change of the view, and is set from it.
/* exported Controls */
/* global byId, element, setText, swatchOf, hasModifier */

class Controls {
  // `go` gets changes to the view, and the gesture if it has steps. `step` gets 1 or -1.
  constructor(title, { events, machines, vms }, { go, step, endGesture }) {
    const offer = (id, names, isChoice) => {
      byId(id).append(...names.map(name => element("option", name)));
      byId(`${id}-choice`).hidden = !isChoice;
    };
    byId("title").textContent = title;
    offer("event", events, events.length > 1);
    offer("machine", machines, machines.length > 2);

    const on = (id, kind, listener) => byId(id).addEventListener(kind, listener);
    on("event", "change", ({ target }) => go({ event: events[target.selectedIndex] }));
    on("machine", "change", ({ target }) => go({ vm: vms[target.selectedIndex], zoom: [] }));
    on("inverted", "change", ({ target }) => go({ inverted: target.checked, zoom: [] }));
    on("base-widths", "change", ({ target }) => go({ base: target.checked }));
    on("with-table", "change", ({ target }) => go({ table: target.checked }));
    on("search", "input", ({ target }) => go({ search: target.value }, target.value && "typing"));
    on("search", "blur", endGesture);
    on("search", "keydown", event => {
      if (event.isComposing || (event.key !== "Escape" && event.key !== "Enter")) return;
      event.preventDefault();
      if (event.key === "Escape") go({ search: "" });
      else step(event.shiftKey ? -1 : 1);
    });
    on("previous", "click", () => step(-1));
    on("next", "click", () => step(1));

    const reset = () => go({ zoom: [], search: "", range: "", origin: "" });
    on("reset", "click", reset);
    document.addEventListener("keydown", event => {
      if (event.target === byId("search") || hasModifier(event)) return;
      const letters = { "n": () => step(1), "N": () => step(-1) };
      const action = {
        "Escape": reset,
        "/": () => this.startSearch(),
        ...event.target.localName === "select" ? {} : letters,
      }[event.key];
      if (!action) return;
      event.preventDefault();
      action();
    });
  }

  startSearch() {
    byId("search").focus();
    byId("search").select();
  }

  show(view, { event, machine, notes }, selection) {
    byId("event").selectedIndex = event;
    byId("machine").selectedIndex = machine;
    byId("inverted").checked = view.inverted;
    byId("base-widths").checked = view.base;
    byId("base-choice").hidden = !selection.isCompared;
    byId("with-table").checked = view.table;
    byId("functions").hidden = !view.table;
    setText("summary", selection.summary);
    setText("notes", notes.join(" "));

    const { realms, changes } = selection.profile;
    const keys = (selection.isCompared ? changes : realms).filter(key => key.name !== "");
    byId("legend").replaceChildren(
      ...keys.map(({ name, color }) => element("span", swatchOf(color), name)));
  }

  // `current` counts from 1, and is 0 for none.
  showSearch(matches, current) {
    // Setting the same text would move the caret.
    if (byId("search").value !== matches.typed) byId("search").value = matches.typed;
    byId("search").setAttribute("aria-invalid", Boolean(matches.fault));
    byId("matched").classList.toggle("fault", Boolean(matches.fault));
    setText("matched", matches.sentence);
    setText("count", matches.countWith(current));
    for (const id of ["previous", "next"]) byId(id).disabled = matches.boxes.length === 0;
  }
}
