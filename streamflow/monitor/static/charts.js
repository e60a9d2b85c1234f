import { duration, moment, number } from "./format.js";

const LOCAL = (seconds) => `${moment(seconds)}.${String(Math.floor((seconds % 1) * 1000)).padStart(3, "0")}`;

export function drawCharts(points, interval) {
  const slowest = Math.max(interval, ...points.map((point) => point.seconds));
  const latest = Math.max(interval, ...points.map((point) => point.delay ?? 0));
  draw("rate", points, { text: (rate) => `${number(rate)} a second`, axis: { tickformat: "~s" } });
  draw("seconds", points, timeOptions(slowest, interval));
  draw("delay", points, timeOptions(latest, interval));
}

function timeOptions(most, interval) {
  const [scale, ticksuffix] = most < 1 ? [1000, " ms"] : [1, " s"];
  const axis = { ticksuffix, range: [0, 1.2 * most * scale] };
  return { text: duration, scale, limit: interval * scale, axis };
}

function draw(field, points, { text, axis, scale = 1, limit }) {
  const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
  const target = document.getElementById(field);
  const line = {
    x: points.map((point) => LOCAL(point.at)),
    y: points.map((point) => (point[field] == null ? null : point[field] * scale)),
    text: points.map((point) => `${text(point[field])}<br>batch ${point.batch}`),
    customdata: points.map((point) => point.batch),
    hoverinfo: "text",
    mode: points.length < 30 ? "lines+markers" : "lines",
    line: { color: color("accent"), width: 1.5 },
    marker: { size: 4 },
    fill: "tozeroy",
    fillcolor: color("wash"),
  };
  const label = { text: "interval", textposition: "start", font: { size: 11, color: color("warn") } };
  const mark = { type: "line", xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit, label };
  const layout = {
    height: 150,
    margin: { l: 52, r: 12, t: 6, b: 24 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: color("muted"), size: 11, family: "system-ui, sans-serif" },
    hovermode: "x",
    xaxis: { type: "date", showgrid: false, fixedrange: true, nticks: 4, tickformat: tickFormat(points) },
    yaxis: { gridcolor: color("line"), zeroline: false, rangemode: "tozero", fixedrange: true, nticks: 5, ...axis },
    shapes: limit ? [{ ...mark, line: { color: color("warn"), width: 1, dash: "dot" } }] : [],
  };
  const isNew = !target.data;
  Plotly.react(target, [line], layout, { displayModeBar: false, responsive: true });
  if (isNew) target.on("plotly_click", ({ points }) => (location.hash = `batch/${points[0].customdata}`));
}

function tickFormat(points) {
  const span = points.at(-1).at - points[0].at;
  return span > 43200 ? "%b %e %H:%M" : span > 4 ? "%H:%M:%S" : "%M:%S.%L";
}
