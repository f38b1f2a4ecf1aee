function sortKey(text) {
  const number = text.match(/^(?:< |over )?([+-]?[\d.,]+(?:e[+-]?\d+)?)/);
  return number ? Number(number[1].replaceAll(",", "")) : text;
}

// Numbers come before words, and empty cells stay last either way.
function sortBy(table, header) {
  const direction = header.ariaSort === "ascending" ? -1 : 1;
  for (const each of table.tHead.rows[0].cells) each.ariaSort = null;
  header.ariaSort = direction > 0 ? "ascending" : "descending";
  const keyed = [...table.tBodies[0].rows].map(row => [sortKey(row.cells[header.cellIndex].textContent), row]);
  const kind = key => key === "-" ? 2 : typeof key === "string" ? 1 : 0;
  keyed.sort(([a], [b]) => kind(a) - kind(b) || direction * (kind(a) ? a.localeCompare(b, "en", {numeric: true}) : a - b));
  for (const [, row] of keyed) row.className = "";
  table.tBodies[0].append(...keyed.map(([, row]) => row));
}

for (const block of document.querySelectorAll(".table")) {
  const table = block.querySelector("table");
  const filter = block.querySelector("input");
  for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sortBy(table, header));
  if (filter) view([filter], () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    for (const row of table.tBodies[0].rows) {
      const text = [...row.cells].map(cell => cell.textContent.toLowerCase()).join(" ");
      row.hidden = !words.every(word => text.includes(word));
    }
  });
}

for (const button of document.querySelectorAll("[data-file]")) {
  button.addEventListener("click", () => {
    const name = button.dataset.file;
    if (name in data.downloads) download(name, Uint8Array.from(atob(data.downloads[name]), each => each.charCodeAt(0)));
    else download(name, new XMLSerializer().serializeToString(button.closest("figure").querySelector("svg")));
  });
}
