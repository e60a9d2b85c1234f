import { showBatch } from "./batch.js";
import { el, muted, poll, show } from "./dom.js";
import { duration, moment } from "./format.js";
import { showJob } from "./job.js";

let range = null;
const batchId = () => location.hash.match(/^#batch\/(\d+)$/)?.[1];

function showHeader({ run, logged }) {
  const facts = run && `${run.master}, a batch every ${duration(run.interval)}, since ${moment(run.began)}`;
  const home = el("a", { href: logged ? "../../" : "#" }, logged ? "All runs" : "streamflow");
  show("header", home, run && el("b", {}, run.name), muted(facts));
  document.title = run ? `${run.name} - streamflow` : "streamflow";
}

function render(answer) {
  const isBatch = "jobs" in answer;
  document.getElementById("job").hidden = isBatch;
  document.getElementById("batch").hidden = !isBatch;
  showHeader(answer);
  if (isBatch) return showBatch(answer);
  range ??= answer.logged ? "whole" : "recent";
  for (const button of buttons) button.ariaPressed = button.dataset.range === range;
  showJob(answer, range);
  return true;
}

const buttons = document.querySelectorAll("[data-range]");
const refresh = poll(() => (batchId() ? `api/batches/${batchId()}` : "api/job"), render, 1000);
for (const button of buttons) {
  button.onclick = () => {
    range = button.dataset.range;
    refresh();
  };
}
addEventListener("hashchange", () => {
  scrollTo(0, 0);
  refresh();
});
