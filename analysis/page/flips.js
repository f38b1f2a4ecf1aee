const FIRST_FLIPS = 6;

function showFlips(limit) {
  const run = data.flips.runs[byId("run").selectedIndex];
  const query = byId("search").value.toLowerCase();
  const way = flip => flip[6] === "correct" ? "gained" : "lost";
  const matching = run.flips.map(flip => flip.map(index => data.flips.texts[index])).filter(
    flip => way(flip).includes(byId("way").value) && flip.some(text => text.toLowerCase().includes(query)));
  const notes = [`${run.gained} gained and ${run.lost} lost.`];
  if (run.flips.length < run.gained + run.lost) notes.push(`This page holds the first ${run.flips.length}; evals.jsonl has all.`);
  if (!run.has_text) notes.push("This run’s prompts and replies were not kept.");
  byId("count").textContent = [...notes, `${matching.length} match.`].join(" ");
  byId("flips").replaceChildren();
  for (const flip of matching.slice(0, limit)) {
    const card = add(byId("flips"), "article", "", {className: `flip ${way(flip)}`});
    add(card, "h3", `${flip[0]}: ${way(flip)}`);
    if (run.has_text) add(card, "pre", flip[1]);
    const sides = add(card, "div", "", {className: "sides"});
    for (const [title, at] of [["Before", 2], ["After", 5]]) {
      const side = add(sides, "div");
      add(side, "h4", `${title}: ${flip.slice(at + 1, at + 3).filter(Boolean).join(", ")}`);
      if (run.has_text) add(side, "pre", flip[at]);
    }
  }
  byId("more").hidden = matching.length <= limit;
}

if (byId("flips")) {
  offer(byId("run"), data.flips.runs.map(run => run.name));
  view(["run", "way", "search"].map(byId), () => showFlips(FIRST_FLIPS));
  byId("more").addEventListener("click", () => showFlips(byId("flips").children.length + 30));
}
