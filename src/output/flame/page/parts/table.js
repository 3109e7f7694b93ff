// The table of the hottest functions.
/* exported FunctionTable */
/* global element, withAttributes, swatchOf, percent, points, counted, shownNameOf, originOf */

const MOST_ROWS = 200;
const FIRST_ORDER = "self";

// Each has a `key` for the view, and a `valueOf` by which the greatest comes first.
function figureColumnsOf(selection) {
  const { now, base } = selection;
  return [["self", "Self"], ["total", "Total"]].flatMap(([field, title]) => {
    const share = (key, heading, side) => ({
      key, heading, textOf: percent, valueOf: row => selection.shareOf(row[field], side),
      titleOf: row => selection.amountOf(row[field][selection.sides.indexOf(side)], side),
    });
    if (!selection.isCompared) return [{ ...share(field, title, now), hasBar: true }];
    return [share(field, title, now), share(`base-${field}`, `Base ${field}`, base), {
      key: `${field}-change`, heading: `${title} change`, textOf: points, isChange: true,
      valueOf: row => selection.changeOf(row[field]), titleOf: () => "points of share",
    }];
  });
}

class FunctionTable {
  // `onSort` gets a column's key, after a "-" for the reverse order. `onPick` gets a name.
  constructor(holder, { onSort, onPick }) {
    Object.assign(this, { holder, onSort, onPick });
    this.table = holder.querySelector("table");
    this.caption = holder.querySelector("p");
    this.table.addEventListener("keydown", event => this.press(event));
    this.table.addEventListener("focusin", ({ target }) => {
      if (target.closest("tbody")) this.makeTabStop(target);
    });
  }

  // A search narrows the table, but not one for a whole name, which a click on a row makes.
  show(selection, functions, matches, sort) {
    const { labels } = selection.profile;
    const columns = figureColumnsOf(selection);
    const nameColumn = { key: "name", heading: "Function" };
    const named = [nameColumn, ...columns].find(({ key }) => key === sort.replace(/^-/, ""));
    const column = named || columns.find(({ key }) => key === FIRST_ORDER);
    const isReversed = Boolean(named) && sort.startsWith("-");
    const isMatch = row => matches.marked[row.label] === 1;
    const isNarrowed = matches.isActive && matches.kind !== "name";
    const all = this.sorted(isNarrowed ? functions.filter(isMatch) : functions, column, labels);
    if (isReversed) all.reverse();
    const rows = all.slice(0, MOST_ROWS)
      .concat(isNarrowed ? [] : all.slice(MOST_ROWS).filter(isMatch).slice(0, MOST_ROWS));

    const focused = this.table.contains(document.activeElement) && document.activeElement.value;
    const heads = [nameColumn, ...columns].map(each => this.headOf(each, column, isReversed));
    this.table.replaceChildren(element("thead", element("tr", ...heads)), element("tbody",
      ...rows.map(row => this.rowOf(selection.profile, row, columns, isMatch(row)))));
    this.holder.classList.toggle("compared", selection.isCompared);
    this.holder.classList.toggle("narrowed", isNarrowed);
    this.caption.textContent = `${rows.length < all.length ? `${rows.length} of ` : ""}${
      counted(all.length, "function", "functions")}${isNarrowed ? " that the search finds" : ""}`;
    this.restoreFocus(focused);
  }

  sorted(functions, column, labels) {
    const byName = (a, b) => {
      const [left, right] = [labels[a.label].name, labels[b.label].name];
      return Number(left > right) - Number(left < right);
    };
    if (column.key === "name") return functions.slice().sort(byName);
    const byTotal = (a, b) => b.total[0].weight - a.total[0].weight || byName(a, b);
    return functions.map(row => ({ row, value: column.valueOf(row) }))
      .sort((a, b) => b.value - a.value || byTotal(a.row, b.row)).map(({ row }) => row);
  }

  headOf(column, chosen, isReversed) {
    const { key, heading } = column;
    const button = withAttributes(element("button", heading), { value: key });
    button.onclick = () => this.onSort(column === chosen && !isReversed ? `-${key}` : key);
    const head = withAttributes(element("th", button), { scope: "col" });
    const order = isReversed === (key === "name") ? "descending" : "ascending";
    return column === chosen ? withAttributes(head, { "aria-sort": order }) : head;
  }

  rowOf(profile, row, columns, isMatch) {
    const label = profile.labels[row.labels[0]];
    const name = shownNameOf(label);
    const origin = originOf(profile, row.labels);
    const button = withAttributes(element("button", name),
      { "value": row.label, "tabindex": -1, "aria-pressed": isMatch });
    const line = element("div", swatchOf(label.color), button, element("small", origin));
    const head = withAttributes(element("th", line), { scope: "row", title: `${name}\n${origin}` });
    const made = element("tr", head, ...columns.map(column => this.cellOf(column, row)));
    made.classList.toggle("match", isMatch);
    made.onclick = () => this.onPick(label.name);
    return made;
  }

  cellOf(column, row) {
    const value = column.valueOf(row);
    const text = column.textOf(value);
    const cell = withAttributes(element("td", text), { title: column.titleOf(row) });
    if (column.hasBar) cell.style.backgroundSize = `calc(${value} * (100% - 16px)) 2px`;
    if (column.isChange && Number(text) !== 0) cell.className = value > 0 ? "more" : "less";
    return cell;
  }

  restoreFocus(value) {
    const first = this.table.querySelector("tbody button");
    if (first) this.makeTabStop(first);
    if (!value) return;
    const buttons = Array.from(this.table.querySelectorAll("button"));
    (buttons.find(button => button.value === value) || buttons[0]).focus({ preventScroll: true });
  }

  // The rows are one stop for the Tab key, and arrows move among them.
  makeTabStop(button) {
    if (this.tabStop) this.tabStop.tabIndex = -1;
    this.tabStop = button;
    button.tabIndex = 0;
  }

  press(event) {
    const row = event.target.closest("tbody tr");
    const neighbour = row && {
      ArrowUp: row.previousElementSibling, ArrowDown: row.nextElementSibling,
      Home: row.parentNode.firstElementChild, End: row.parentNode.lastElementChild,
    }[event.key];
    if (!neighbour) return;
    event.preventDefault();
    neighbour.querySelector("button").focus();
  }
}
