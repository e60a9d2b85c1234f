// The page of a run.

import { drawCharts } from "./charts.js";
import { badge, el, muted, note, section, show, table, toneOf } from "./dom.js";
import { bytes, duration, moment, number, percent } from "./format.js";
import { graphSection } from "./graph.js";

const OUR_FRAMES = /^  File "(<streamflow |.*[\\/]streamflow[\\/](compute|core|engine|executors|sinks)[\\/]).*\n(    .*\n)*/gm;

export function showJob(job, range) {
  const word = job.verdict[0].toUpperCase() + job.verdict.slice(1);
  const when = ["crashed", "failed", "finished"].includes(job.verdict) && job.run;
  const last = when && muted(`Last heard of at ${moment(job.last_heard)}.`);
  const text = [el("h1", {}, word), el("p", {}, job.reason, " ", last)];
  show("verdict", el("div", { class: `verdict ${toneOf(job.verdict)}`, role: "status" }, text));
  if (!job.run) return;
  const { points, nodes } = job[range];
  const link = job.failed_batch != null && el("p", {}, batchLink(job.failed_batch, `See batch ${job.failed_batch}`));
  show("failure", job.error && section("The error", errorView(job.error), link));
  document.getElementById("timeline").hidden = !points.length;
  if (points.length) drawCharts(points, job.run.interval);
  show("graph", graphSection(job.run.nodes, nodes));
  show(
    "tables",
    job.status && [sources(job), state(job.status), watermarks(job.status), workers(job)],
    troubles(job.troubles),
    section("Latest batches", batches(job.latest.slice(0, 8))),
    job.batches > 8 && section("Slowest batches", batches(job.slowest.slice(0, 5))),
  );
}

export const errorView = (error) => [
  error.notes.map((text) => el("p", { class: "error" }, text.replace(/^streamflow: /, ""))),
  el("pre", { class: "scroll" }, error.traceback.replace(OUR_FRAMES, "")),
  el("details", {}, el("summary", { class: "muted" }, "With streamflow's own frames"), el("pre", { class: "scroll" }, error.traceback)),
];

const batchLink = (id, text = String(id)) => el("a", { href: `#batch/${id}` }, text);
const named = (name, detail) => [el("div", {}, name), detail && el("small", { class: "muted" }, detail)];

function sources({ status, run, verdict }) {
  const isOver = ["crashed", "failed", "finished"].includes(verdict);
  const rows = Object.entries(status.sources).map(([id, source]) => {
    const [lag, unit] = source.lag ?? [];
    const state = source.ended || isOver ? muted(source.ended ? "ended" : "cut off") : badge("receiving");
    return [
      named(id, run.origins[id]),
      source.error ? el("span", { class: "error" }, source.error) : state,
      number(source.received),
      unit === "bytes" ? bytes(lag) : `${number(lag)} ${unit ?? ""}`,
      number(source.rejected),
    ];
  });
  return section("Sources", table(["Source", "State", "Records>", "Lag>", "Rejected>"], rows));
}

function state({ held, saved_bytes }) {
  const ids = Object.keys({ ...held, ...saved_bytes });
  const rows = ids.map((id) => [id, number(held[id]), bytes(saved_bytes[id])]);
  return section("State", table(["Operator", "Entries>", "In the checkpoint>"], rows));
}

function watermarks(status) {
  const rows = Object.entries(status.watermarks).map(([id, w]) => [id, moment(w.at), w.waits_for, number(w.late)]);
  return section("Event time", table(["Operator", "Watermark", "Follows", "Late>"], rows));
}

function workers({ workers, status }) {
  const rows = workers.map((worker) => [worker.name, number(worker.tasks), percent(worker.busy)]);
  const lost = status.workers_lost > 0 && note(`Workers were replaced ${number(status.workers_lost)} times.`);
  return section("Workers, in the last 15 batches", table(["Worker", "Tasks>", "Busy>"], rows), lost);
}

function troubles(all) {
  const rows = all.map(({ at, where, message, traceback }) => [
    named(moment(at), where),
    traceback ? el("details", {}, el("summary", {}, message), el("pre", { class: "scroll" }, traceback)) : message,
  ]);
  return section("Trouble along the way", table(["When", "What"], rows));
}

function batches(listed) {
  const rows = listed.map((batch) => [
    [batchLink(batch.id), " ", batch.failed && badge("failed")],
    moment(batch.time),
    number(batch.records),
    duration(batch.seconds),
    duration(batch.delay),
  ]);
  return table(["Batch", "Time", "Records>", "Took>", "Delay>"], rows);
}
