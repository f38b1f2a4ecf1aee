// Text from a run goes in through textContent alone.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = id => document.getElementById(id);
const views = [];

function add(parent, tag, text = "", properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), {textContent: text}, properties));
}

function offer(select, names) {
  for (const name of names) add(select, "option", name, {value: name});
}

function addRow(table, cells, tag = "td") {
  const row = add(table, "tr");
  for (const [column, cell] of cells.entries()) add(add(row, tag, "", {className: column ? "" : "label"}), "span", cell);
}

function download(name, content) {
  const link = Object.assign(document.createElement("a"), {download: name, href: URL.createObjectURL(new Blob([content]))});
  link.click();
}

// `draw` runs at the start, and whenever one of the controls changes.
function view(controls, draw) {
  for (const control of controls) control.addEventListener("input", draw);
  views.push(draw);
}

// A browser would restore the controls after Back without telling the page, so the page keeps them itself.
function start() {
  const controls = [...document.querySelectorAll("select[id], input[id]")];
  const field = control => control.type === "checkbox" ? "checked" : "value";
  for (const control of controls) {
    control.setAttribute("autocomplete", "off");
    const saved = history.state?.[control.id];
    const isOffered = !control.options || [...control.options].some(option => option.value === saved);
    if (saved !== undefined && isOffered) control[field(control)] = saved;
  }
  const save = () => history.replaceState(Object.fromEntries(controls.map(each => [each.id, each[field(each)]])), "");
  for (const event of ["change", "click", "hashchange"]) addEventListener(event, save);
  for (const heading of document.querySelectorAll("h2")) add(byId("contents"), "a", heading.textContent, {href: `#${heading.id}`});
  for (const draw of views) draw();
  if (data.is_live) setTimeout(() => location.reload(), 30_000);
}

addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open]):not(.long)");
  for (const each of folded) each.open = true;
  addEventListener("afterprint", () => folded.forEach(each => { each.open = false; }), {once: true});
});
