for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const order = (a, b) => Number(a) - Number(b) || a.localeCompare(b, "en", { numeric: true });
    // Empty cells go last, whichever way the rest are sorted.
    const rows = [...body.rows].sort((a, b) => !text(a) - !text(b) || sign * order(text(a), text(b)));
    body.append(...rows);
  });
}

// So that nothing is cut off, a table that is too wide wraps its cells, or else stacks them.
function fitTables() {
  for (const table of document.querySelectorAll(".stackable")) {
    for (const layout of ["", "tight", "stacked"]) {
      table.className = `stackable ${layout}`;
      if (table.offsetWidth <= table.parentNode.clientWidth) break;
    }
  }
}
fitTables();
addEventListener("resize", fitTables);
