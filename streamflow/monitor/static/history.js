import { badge, el, muted, note, poll, section, show, table } from "./dom.js";
import { duration, moment, number } from "./format.js";

function render({ directory, runs }) {
  const rows = runs.map((run) => [
    el("a", { href: `runs/${encodeURIComponent(run.log)}/` }, run.name ?? run.log),
    [badge(run.state), run.reason && el("div", { class: "error" }, run.reason)],
    moment(run.began),
    moment(run.last_heard),
    duration(run.began == null ? null : run.last_heard - run.began),
    number(run.last_batch),
  ]);
  const headings = ["Run", "State", "Began", "Last heard of", "For>", "Last batch>"];
  show("header", el("a", { href: "./" }, "streamflow"), el("b", {}, "History"), muted(directory));
  show("runs", section("Runs, newest first", table(headings, rows) || note("No job has written its events here yet.")));
  return true;
}

poll(() => "api/runs", render, 3000);
