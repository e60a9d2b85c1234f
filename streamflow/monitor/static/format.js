const NONE = "\u2013";

export const number = (value) => (value == null ? NONE : Math.round(value).toLocaleString("en"));

export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);

export function duration(seconds) {
  if (seconds == null) return NONE;
  const units = [[3600, "h", 2], [60, "min", 2], [1, "s", 1], [0.001, "ms", 0]];
  const [size, unit] = units.find(([size, , least]) => seconds >= size * least);
  return `${Number((seconds / size).toPrecision(seconds < 0.001 ? 1 : 3))} ${unit}`;
}

export function bytes(count) {
  if (count == null) return NONE;
  const power = Math.min(4, Math.floor(Math.log2(count || 1) / 10));
  return `${Number((count / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// In the reader's time zone. Swedish dates are ISO's.
export const moment = (seconds) => (seconds == null ? NONE : new Date(seconds * 1000).toLocaleString("sv"));

export const place = (node) => `${node.file.split(/[\\/]/).pop()}:${node.line}`;
