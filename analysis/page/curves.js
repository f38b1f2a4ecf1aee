const MEAN = "mean of seeds";
const EACH = "each seed";
const DASHES = ["solid", "dash", "dot", "dashdot"];
const isDark = matchMedia("screen and (prefers-color-scheme: dark)");
const armBoxes = new Map();

// Plotly reads tags and entities in a name.
const asText = name => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("%{", "%&#123;");
const mean = values => values.reduce((sum, value) => sum + value, 0) / values.length;

function title() {
  const steps = byId("smoothing").value;
  return steps === "1" ? byId("measure").value : `${byId("measure").value}, mean of last ${steps} steps`;
}

function meanCurve(runs, measure) {
  const byStep = new Map();
  for (const run of runs) {
    const [axis, values] = run.curves[measure];
    for (const [index, step] of data.curves.steps[axis].entries()) {
      if (!byStep.has(step)) byStep.set(step, []);
      byStep.get(step).push(values[index]);
    }
  }
  const x = [...byStep.keys()].sort((a, b) => a - b);
  return {x, y: x.map(step => mean(byStep.get(step)))};
}

// Over steps and not points, so that a curve with few points stays as it is.
function smoothed({x, y}, steps) {
  let first = 0;
  return {x, y: y.map((_, index) => {
    while (x[first] <= x[index] - steps) first++;
    return mean(y.slice(first, index + 1));
  })};
}

// A mean leaves out failed and unfinished runs, unless the arm has no others.
function groupsOf(arm, measure) {
  const runs = data.curves.runs.filter(run => run.arm === arm && Object.hasOwn(run.curves, measure));
  const seeds = byId("seeds").value;
  const counted = runs.filter(run => run.counts);
  if (seeds === MEAN) return runs.length ? [[counted.length ? arm : `${arm} (not counted)`, counted.length ? counted : runs]] : [];
  const chosen = runs.filter(run => seeds === EACH || seeds === `seed ${run.seed}`);
  return chosen.map(run => [`${arm}, seed ${run.seed}${run.counts ? "" : " (not counted)"}`, [run]]);
}

function chosenCurves() {
  const measure = byId("measure").value;
  return data.arms.flatMap((arm, place) => !armBoxes.get(arm).checked ? [] : groupsOf(arm, measure).map(([name, runs], index) => ({
    name,
    ...smoothed(meanCurve(runs, measure), Number(byId("smoothing").value)),
    color: data.palette[place % data.palette.length],
    dash: DASHES[(index + Math.floor(place / data.palette.length)) % DASHES.length],
  })));
}

function plot(curves, {forPaper = false} = {}) {
  const [ink, rule, paper] = isDark.matches && !forPaper ? ["#e4e7eb", "#323c47", "#161b21"] : ["#1f2933", "#e4e7eb", "#fff"];
  const isWide = forPaper || byId("chart").clientWidth > 700;
  const axis = title => ({title: {text: asText(title)}, gridcolor: rule, zerolinecolor: rule, automargin: true});
  return {
    data: curves.map(({name, x, y, color, dash}) => ({
      name: asText(name.length > 48 ? `${name.slice(0, 20)}…${name.slice(-27)}` : name),
      x, y, mode: x.length < 20 ? "lines+markers" : "lines", line: {color, dash, width: 1.8},
    })),
    layout: {
      xaxis: axis("step"),
      yaxis: {...axis(title()), type: byId("log").checked ? "log" : "linear", hoverformat: ".4~g"},
      showlegend: isWide, hovermode: curves.length > 16 ? "closest" : "x unified", hoverdistance: -1, hoverlabel: {namelength: -1},
      margin: {l: 50, r: 10, t: 24, b: 40}, font: {color: ink}, paper_bgcolor: paper, plot_bgcolor: paper,
    },
    config: {responsive: true, displayModeBar: false},
  };
}

function drawCurves() {
  const curves = chosenCurves();
  byId("no-curve").hidden = curves.length > 0;
  Plotly.newPlot("chart", plot(curves)).then(chart => chart.on("plotly_click", ({points}) => {
    byId("step").value = points[0].x;
    readAtStep();
  }));
  readAtStep();
}

function readAtStep() {
  const table = byId("reading");
  table.replaceChildren();
  table.hidden = byId("step").value === "";
  if (table.hidden) return;
  addRow(table, ["curve", "latest step with a value", title()], "th");
  for (const {name, x, y} of chosenCurves()) {
    const index = x.findLastIndex(step => step <= Number(byId("step").value));
    addRow(table, [name, x[index] ?? "-", index < 0 ? "-" : Number(y[index].toPrecision(4))]);
  }
}

function showOnly(arms) {
  for (const [arm, box] of armBoxes) box.checked = arms.includes(arm);
  drawCurves();
}

function enlarge(isLarge) {
  byId("explorer").classList.toggle("large", isLarge);
  byId("enlarge").textContent = isLarge ? "Close" : "Enlarge";
  drawCurves();
}

function curvesAsCsv() {
  // A spreadsheet would run a name that starts like a formula.
  const cell = text => `"${text.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const rows = chosenCurves().flatMap(({name, x, y}) => x.map((step, index) => `${cell(name)},${step},${y[index]}\n`));
  return `curve,step,${cell(title())}\n${rows.join("")}`;
}

function drawForPaper() {
  const figure = plot(chosenCurves(), {forPaper: true});
  Plotly.newPlot("chart", {...figure, layout: {...figure.layout, width: 700, height: 420}, config: {staticPlot: true}});
}

if (byId("explorer")) {
  offer(byId("measure"), data.curves.measures);
  if (data.curves.measures.includes(data.first_measure)) byId("measure").value = data.first_measure;
  const seeds = [...new Set(data.curves.runs.map(run => run.seed))].sort((a, b) => a - b);
  offer(byId("seeds"), [MEAN, EACH, ...seeds.map(seed => `seed ${seed}`)]);
  add(byId("arms"), "button", "all").addEventListener("click", () => showOnly(data.arms));
  add(byId("arms"), "button", "none").addEventListener("click", () => showOnly([]));
  for (const [place, arm] of data.arms.entries()) {
    const label = add(byId("arms"), "label");
    const box = add(label, "input", "", {type: "checkbox", id: `shows ${arm}`, checked: place < 8});
    box.style.accentColor = data.palette[place % data.palette.length];
    label.append(arm);
    armBoxes.set(arm, box);
  }
  view([...["measure", "seeds", "smoothing", "log"].map(byId), ...armBoxes.values()], drawCurves);
  byId("step").addEventListener("input", readAtStep);
  byId("enlarge").addEventListener("click", () => enlarge(!byId("explorer").classList.contains("large")));
  addEventListener("keydown", event => event.key === "Escape" && enlarge(false));
  isDark.addEventListener("change", drawCurves);
  addEventListener("beforeprint", drawForPaper);
  addEventListener("afterprint", () => {
    document.body.classList.remove("chart-only");
    drawCurves();
  });
  byId("chart-csv").addEventListener("click", () => download("chart.csv", curvesAsCsv()));
  byId("chart-svg").addEventListener("click", async () => {
    const address = await Plotly.toImage(plot(chosenCurves(), {forPaper: true}), {format: "svg", width: 900, height: 450});
    download("chart.svg", decodeURIComponent(address.slice(address.indexOf(",") + 1)));
  });
  byId("chart-pdf").addEventListener("click", () => {
    document.body.classList.add("chart-only");
    print();
  });
}
