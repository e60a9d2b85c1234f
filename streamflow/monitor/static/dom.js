// Building the page. Text only ever goes in as text nodes.

export function el(tag, attributes = {}, ...children) {
  const node = ["svg", "path"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(9).filter((child) => child || child === 0);

// It leaves alone what has not changed or is being selected, and keeps what is scrolled or open.
export function show(id, ...children) {
  const [target, fresh] = [document.getElementById(id), el("div", {}, children)];
  const selection = getSelection();
  if (!selection.isCollapsed && target.contains(selection.anchorNode)) return;
  const pairs = (selector) =>
    [...fresh.querySelectorAll(selector)].map((now, n) => [now, target.querySelectorAll(selector)[n]]);
  for (const [now, before] of pairs("details")) now.open = before?.open;
  if (fresh.innerHTML === target.innerHTML) return;
  const scrolled = pairs(".scroll").map(([now, before]) => [now, before?.scrollLeft ?? 0]);
  target.replaceChildren(...fresh.childNodes);
  for (const [now, left] of scrolled) now.scrollLeft = left;
}

export const section = (title, ...children) =>
  present(children).length > 0 && el("section", {}, el("h2", {}, title), children);

// A heading that ends in ">" is of numbers.
export function table(headings, rows) {
  const kind = (n) => ({ class: headings[n].endsWith(">") ? "number" : "" });
  const head = el("tr", {}, headings.map((text, n) => el("th", kind(n), text.replace(/>$/, ""))));
  const body = rows.map((cells) => el("tr", {}, cells.map((cell, n) => el("td", kind(n), cell))));
  return rows.length > 0 && el("div", { class: "scroll" }, el("table", {}, head, body));
}

const TONES = {
  good: ["keeping up", "catching up", "running", "receiving", "done"],
  warn: ["throttled", "falling behind", "not receiving", "stopping", "not committed"],
  bad: ["failed", "stalled", "crashed", "unreadable"],
};
export const toneOf = (word) => Object.keys(TONES).find((t) => TONES[t].includes(word)) ?? "calm";
export const badge = (word) => el("span", { class: `badge ${toneOf(word)}` }, word);
export const muted = (...children) => el("span", { class: "muted" }, children);
export const note = (...children) => el("p", { class: "muted" }, children);

// Call `render` with the answer of `url()` now, and again for as long as it returns true.
export function poll(url, render, milliseconds) {
  let [timer, latest] = [null, 0];
  async function ask() {
    const [offline, turn] = [document.getElementById("offline"), ++latest];
    let answer;
    clearTimeout(timer);
    try {
      const response = await fetch(url(), { signal: AbortSignal.timeout(60000) });
      answer = { ok: response.ok, body: await response.json() };
    } catch {
      answer = null;
    }
    if (turn !== latest) return;
    offline.hidden = Boolean(answer?.ok);
    offline.textContent = answer?.ok
      ? ""
      : (answer?.body.error ?? "The server does not answer. This is the last that it told.");
    if (!answer?.ok || render(answer.body)) timer = setTimeout(whenSeen, milliseconds);
  }
  const whenSeen = () => requestAnimationFrame(ask);
  ask();
  return ask;
}
