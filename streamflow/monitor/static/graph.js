// The operator graph, from the top down. A node goes below the first of its parents.

import { el, muted, note, section } from "./dom.js";
import { duration, number, percent, place } from "./format.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [264, 66, 14, 20];

export function graphSection(nodes, totals, failed = []) {
  if (!nodes.length) return section("Where the time goes", note("The job has no output yet."));
  const places = arrange(nodes);
  const [width, height] = ["x", "y"].map((axis) => Math.max(...[...places.values()].map((p) => p[axis])));
  const size = `width: ${width + WIDTH + ACROSS}px; height: ${height + HEIGHT}px`;
  const edges = nodes.flatMap((node) => node.parents.map((id, n) => edge(places.get(id), places.get(node.id), n > 0)));
  const slowest = Math.max(...nodes.map((node) => totals[node.id]?.share ?? 0));
  const cards = nodes.map((node) => card(node, totals[node.id], places.get(node.id), slowest, failed));
  const rest = [["checkpoint", "The checkpoint"], ["engine", "The engine itself"]]
    .filter(([id]) => totals[id])
    .map(([id, name]) => `${name} takes ${percent(totals[id].share)}. `);
  return section(
    "Where the time goes",
    el("div", { class: "scroll" }, el("div", { class: "graph", style: size }, el("svg", { style: size }, edges), cards)),
    note(rest, "Counts are of what an operator gave; \u2248 marks those estimated from a sample."),
  );
}

function arrange(nodes) {
  const [rows, places] = [new Map(), new Map()];
  for (const node of nodes) rows.set(node.id, Math.max(-1, ...node.parents.map((id) => rows.get(id) ?? 0)) + 1);
  let columns = 0;
  function put(node) {
    places.set(node.id, { x: columns * (WIDTH + ACROSS), y: rows.get(node.id) * (HEIGHT + DOWN) });
    const children = nodes.filter((other) => other.parents[0] === node.id);
    children.forEach(put);
    if (!children.length) columns += 1;
  }
  nodes.filter((node) => !node.parents.length).forEach(put);
  return places;
}

// One from a further parent runs down the gutter beside that, so that it crosses no card.
function edge(from, to, isFurther) {
  const [x1, y1, x2, y2] = [from.x + WIDTH / 2, from.y + HEIGHT, to.x + WIDTH / 2, to.y];
  const arrow = `V${y2}m-4 -5l4 5l4 -5`;
  if (!isFurther) return el("path", { d: `M${x1} ${y1}v${DOWN / 2}H${x2}${arrow}` });
  const side = from.x > to.x ? -1 : 1;
  const [start, end] = [x1 + (side * WIDTH) / 2, x2 + ((from.x < to.x ? -1 : 1) * WIDTH) / 4];
  const d = `M${start} ${y1 - HEIGHT / 2}h${(side * ACROSS) / 2}V${y2 - DOWN * 0.75}H${end}${arrow}`;
  return el("path", { d, class: "further" });
}

function card(node, total = { share: 0, seconds: 0 }, { x, y }, slowest, failed) {
  const isCounted = node.counts_records && total.records != null;
  const count = isCounted && `${total.estimated ? "\u2248" : ""}${number(total.records)} records`;
  const marks = [node.kind, total.share === slowest && slowest > 0 && "slowest", failed.includes(node.id) && "bad"];
  return el(
    "div",
    {
      class: `node ${marks.filter(Boolean).join(" ")}`,
      style: `left: ${x}px; top: ${y}px; width: ${WIDTH}px; height: ${HEIGHT}px; --share: ${100 * total.share}%`,
      title: [node.name, `${node.file}:${node.line}`, node.code, duration(total.seconds)].join("\n").trim(),
    },
    el("div", {}, el("b", {}, node.operator), el("b", { class: "share" }, percent(total.share))),
    el("code", {}, ownPart(node)),
    el("div", {}, muted(place(node)), muted(count)),
  );
}

// Of a line that chains several calls.
function ownPart({ code, operator }) {
  const parts = code.split(`.${operator}(`);
  return parts.length === 2 ? `.${operator}(${parts[1]}` : code;
}
