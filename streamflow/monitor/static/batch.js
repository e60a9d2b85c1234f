// The page of one batch.

import { badge, el, muted, note, section, show, table } from "./dom.js";
import { duration, moment, number, place } from "./format.js";
import { graphSection } from "./graph.js";
import { errorView } from "./job.js";

export function showBatch(batch) {
  const nodes = new Map(batch.run.nodes.map((node) => [node.id, node]));
  const delay = batch.delay == null ? "" : `, and began ${duration(batch.delay)} late`;
  const summary = `The batch of ${moment(batch.time)} took ${duration(batch.seconds)}${delay}.`;
  const jobs = batch.jobs.map((job) =>
    section([`Job for ${job.name} `, badge(job.state)], stages(job.stages, nodes) || note("It needed no stage.")),
  );
  show(
    "batch",
    el(
      "div",
      { class: `verdict ${batch.error ? "bad" : "calm"}` },
      el("h1", {}, `Batch ${batch.id}${batch.error ? " failed" : ""}`),
      el("p", {}, batch.error && `${batch.error.message}. `, summary, " ", el("a", { href: "#" }, "Back to the job")),
    ),
    batch.error && section("The error", errorView(batch.error)),
    el(
      "div",
      { class: "columns" },
      el("div", {}, graphSection(batch.run.nodes, batch.nodes, batch.failed)),
      el("div", {}, inputs(batch.inputs), jobs, section("Saving and committing", stages(batch.other_stages, nodes))),
    ),
  );
}

function inputs(bySource) {
  const rows = Object.entries(bySource).map(([id, { records, ranges, partitions }]) => [
    id,
    number(records),
    [
      ranges.map(([name, from, to]) => el("div", {}, name && `${name}: `, `${from} to ${to}`)),
      partitions > ranges.length && muted(`and ${number(partitions - ranges.length)} more`),
    ],
  ]);
  return section("Input", table(["Source", "Records>", "Range"], rows));
}

function stages(listed, nodes) {
  const rows = listed.map((stage) => {
    const steps = [...new Set([...stage.nodes, stage.for])].map((id) => nodes.get(id)).filter(Boolean);
    const names = steps.map((node) => node.operator).join(" \u2192 ") || stage.for;
    const what = [el("div", {}, names), steps.length > 0 && el("small", { class: "muted" }, place(steps.at(-1)))];
    if (stage.skipped) return [stage.id, muted(what), "", muted("skipped: already computed")];
    const tasks = Object.entries(stage.tasks).map(([worker, [count, , longest]]) =>
      el("div", {}, `${number(count)} on ${worker}`, count > 1 && muted(`, the longest ${duration(longest)}`)),
    );
    return [stage.id, what, duration(stage.seconds), tasks.length ? tasks : badge("failed")];
  });
  return table(["Stage", "Operators", "Took>", "Tasks"], rows);
}
