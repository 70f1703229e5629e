// Sorts, filters and pages the report's tables, and links heat maps to them. Cells are only ever set as text.
const PAGE_ROWS = 200;
const NUMBER_WORDS = { Inf: Infinity, "-Inf": -Infinity, "not finite": Infinity };
const ARROW_STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

function createElement(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function parseNumber(cell) {
  const number = NUMBER_WORDS[cell] ?? parseFloat(cell.replaceAll(",", ""));
  return Number.isNaN(number) ? -Infinity : number;
}

// Pads numbers, so that layer 10 sorts after layer 9.
function createSortKey(cell) {
  return cell.replace(/\d+/g, (digits) => digits.padStart(12, "0"));
}

// As in the page's labels, "*" matches within one segment of a name, and "..." any part of a cell.
function createFilterPattern(text) {
  const escape = (literal) => literal.replace(/[\\^$.+?()[\]{}|]/g, "\\$&").replace(/\*+/g, "[^.\\t]*");
  return new RegExp(text.trim().split("...").map(escape).join("[^\\t]*"), "i");
}

class Table {
  constructor(section) {
    this.section = section;
    this.body = section.querySelector("tbody");
    this.headings = [...this.body.rows[0].cells];
    this.nonFiniteColumn = this.headings.findIndex((heading) => heading.textContent === "nonfinite");
    const shown = [...this.body.rows].slice(1).map((row) => [...row.cells].map((cell) => cell.textContent).join("\t"));
    const more = section.querySelector(".more");
    // Heat maps refer to rows by their indices in `lines`, so sorting permutes only `order`.
    this.lines = more.textContent ? shown.concat(more.textContent.split("\n")) : shown;
    this.order = [...this.lines.keys()];
    this.omittedCount = Number(section.dataset.leftOut);
    this.limit = shown.length;
    this.selectedCell = null;
    more.remove();
    section.querySelector(".omitted")?.remove();
    this.addControls();
    this.draw();
  }

  addControls() {
    // With autocomplete, a browser would restore the text over unfiltered rows after Back.
    this.search = createElement("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter the rows", autocomplete: "off" });
    this.search.oninput = () => this.select(null);
    this.clearButton = createElement("button", { textContent: "Show all tensors", onclick: () => this.returnToCell() });
    this.selectionLabel = createElement("span", { className: "selection" });
    this.moreButton = createElement("button", { textContent: "Show more", onclick: () => this.showMore() });
    this.count = createElement("span", { className: "quiet count", role: "status", tabIndex: -1 });
    this.headings.forEach((heading, column) => {
      heading.replaceChildren(createElement("button", { textContent: heading.textContent }));
      heading.onclick = () => this.sort(column);
    });
    this.section.onkeydown = (event) => {
      if (event.key === "Escape" && this.selectedCell) {
        this.returnToCell();
      }
    };
    this.section.prepend(this.search, this.clearButton, this.selectionLabel);
    this.section.append(this.moreButton, this.count);
  }

  // Restricts the rows to those of a heat map's `cell`; null removes the restriction.
  select(cell, label = "") {
    this.selectedCell?.classList.remove("selected");
    cell?.classList.add("selected");
    this.selectedCell = cell;
    this.selectionLabel.textContent = label;
    this.limit = Math.max(this.limit, PAGE_ROWS / 4);
    this.draw();
  }

  showCell(cell, label) {
    this.search.value = "";
    this.select(cell, label);
    this.clearButton.focus({ preventScroll: true });
    this.section.scrollIntoView({ block: "nearest" });
  }

  returnToCell() {
    const cell = this.selectedCell;
    this.select(null);
    cell.focus();
  }

  showMore() {
    this.limit += PAGE_ROWS;
    this.draw();
    if (this.moreButton.hidden) {
      this.count.focus({ preventScroll: true });
    }
  }

  sort(column) {
    const heading = this.headings[column];
    const isNumber = heading.className === "number";
    const descends = heading.ariaSort ? heading.ariaSort === "ascending" : isNumber;
    this.headings.forEach((each) => (each.ariaSort = null));
    heading.ariaSort = descends ? "descending" : "ascending";
    const sign = descends ? -1 : 1;
    const keys = this.lines.map((line) => (isNumber ? parseNumber : createSortKey)(line.split("\t")[column]));
    this.order.sort((one, other) => (keys[one] < keys[other] ? -sign : keys[one] > keys[other] ? sign : 0));
    this.draw();
  }

  isNonFinite(index) {
    return Boolean(this.lines[index].split("\t")[this.nonFiniteColumn]);
  }

  findMatches() {
    if (!this.selectedCell) {
      const pattern = createFilterPattern(this.search.value);
      return this.order.filter((index) => pattern.test(this.lines[index]));
    }
    const selected = new Set(this.selectedCell.dataset.rows.match(/\d+/g)?.map(Number));
    const matches = this.order.filter((index) => selected.has(index));
    // Unless the user chose an order, the tensors that made the cell red come first.
    return this.headings.some((heading) => heading.ariaSort)
      ? matches
      : matches.filter((index) => this.isNonFinite(index)).concat(matches.filter((index) => !this.isNonFinite(index)));
  }

  draw() {
    const matches = this.findMatches();
    const rows = matches.slice(0, this.limit).map((index) => {
      const row = createElement("tr", { className: this.isNonFinite(index) ? "nonfinite" : "" });
      this.lines[index].split("\t").forEach((textContent, i) => row.append(createElement("td", { textContent, className: this.headings[i].className })));
      return row;
    });
    // The row of headings stays in the document, and so keeps the focus.
    [...this.body.rows].slice(1).forEach((row) => row.remove());
    rows.forEach((row) => this.body.append(row));
    this.clearButton.hidden = !this.selectedCell;
    this.moreButton.hidden = rows.length === matches.length;
    const beyond = this.omittedCount ? `; ${this.omittedCount.toLocaleString("en")} more are not in this page` : "";
    this.count.textContent = `${rows.length.toLocaleString("en")} of ${matches.length.toLocaleString("en")} rows${beyond}`;
  }
}

function describeCell(cell) {
  const model = cell.closest(".panel").querySelector("summary")?.textContent;
  const grid = cell.closest("figure").querySelector("figcaption").textContent;
  return [model, cell.parentNode.cells[0].textContent, grid, cell.title || "no value"].filter(Boolean).join(" \u00b7 ");
}

// A grid is one tab stop, and the arrow keys move within it. `table` lists a cell's tensors, if there is one.
function addGridControls(grid, status, table) {
  let tabStop = grid.querySelector("td[title]") ?? grid.querySelector("td");
  const moveTabStop = (cell) => {
    tabStop.tabIndex = -1;
    tabStop = Object.assign(cell, { tabIndex: 0, ariaLabel: describeCell(cell) });
  };
  const activate = (cell) => {
    if (table && cell.title) {
      table.showCell(cell, describeCell(cell));
    }
  };
  const onCell = (type, listener) =>
    grid.addEventListener(type, (event) => event.target.matches("td") && listener(event.target, event));

  grid.role = "grid";
  moveTabStop(tabStop);
  for (const type of ["focusin", "mouseover"]) {
    onCell(type, (cell) => (status.textContent = describeCell(cell)));
  }
  onCell("click", (cell) => {
    moveTabStop(cell);
    cell.focus();
    activate(cell);
  });
  onCell("keydown", (cell, event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) {
      return;
    }
    if (event.key === "Enter" || event.key === " ") {
      event.preventDefault();
      activate(cell);
    } else if (event.key in ARROW_STEPS) {
      event.preventDefault();
      const [rowStep, columnStep] = ARROW_STEPS[event.key];
      const next = grid.rows[cell.parentNode.rowIndex + rowStep]?.cells[cell.cellIndex + columnStep];
      if (next?.matches("td")) {
        moveTabStop(next);
        next.focus();
      }
    }
  });
}

const tables = [...document.querySelectorAll("section.table")].map((section) => new Table(section));
const tensorTable = tables.find((table) => table.section.matches(".tensors"));
for (const panel of document.querySelectorAll(".panel")) {
  const textContent = tensorTable ? "Click a cell, or use the arrow keys and Enter, to list its tensors." : "";
  const status = createElement("p", { className: "quiet status", textContent });
  panel.append(status);
  panel.querySelectorAll("table.heat").forEach((grid) => addGridControls(grid, status, tensorTable));
}
