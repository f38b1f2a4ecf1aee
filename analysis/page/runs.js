function showPair() {
  const arms = [byId("one").value, byId("other").value];
  const pair = data.pairs.find(([one, other]) => arms.includes(one) && arms.includes(other));
  const whyNot = arms[0] === arms[1] ? "Pick two different arms."
    : "They have no paired test, which needs held-out scores on the same tasks, by one grader, at a seed that both have.";
  byId("pair").textContent = pair?.[2] ?? whyNot;
  const [first, second] = arms.map(arm => data.settings[arm]);
  const keys = [...new Set([...Object.keys(first), ...Object.keys(second)])].sort();
  const table = byId("differences");
  table.replaceChildren();
  addRow(table, ["setting", ...arms], "th");
  for (const key of keys.filter(key => key !== "arm.name" && first[key] !== second[key])) {
    addRow(table, [key, first[key] ?? "-", second[key] ?? "-"]);
  }
}

if (byId("one")) {
  for (const id of ["one", "other"]) offer(byId(id), data.arms);
  byId("other").selectedIndex = 1;
  view(["one", "other"].map(byId), showPair);
  byId("overlay")?.addEventListener("click", () => showOnly([byId("one").value, byId("other").value]));
}

offer(byId("about-run"), data.runs.map(run => run.name));
view([byId("about-run")], () => {
  const run = data.runs[byId("about-run").selectedIndex];
  byId("facts").replaceChildren();
  for (const [name, fact] of Object.entries(run.facts)) {
    add(byId("facts"), "dt", name);
    add(byId("facts"), "dd", fact);
  }
  byId("config").textContent = run.config;
});
