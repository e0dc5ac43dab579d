// Draws the graph, and what flows on its edges.

import { h, svg } from "../dom.js";
import { quantity, shortened, whole } from "../format.js";
import { BOX, layOut } from "../layout.js";

/** @import { Spot } from "../layout.js" */
/** @import { Edge, Flows, Graph, Part } from "../types.js" */

/** A wide graph shrinks to this share of its size to fit, and then scrolls. */
const SMALLEST = 0.72;

/** Level through each spot, and curved between them. @param {Spot[]} spots */
function curve(spots) {
  const steps = spots.slice(1).map((to, at) => {
    const from = spots[at] ?? to;
    const start = from.x + from.width;
    const half = (start + to.x) / 2;
    // Several edges meet a box side by side, in the order in which they come.
    const peers = to.before.toSorted((a, b) => a.y - b.y);
    const y = to.y + ((peers.indexOf(from) + 1) / (peers.length + 1) - 0.5) * to.height;
    return `${at === 0 ? "M" : "L"}${start},${from.y} C${half},${from.y} ${half},${y} ${to.x},${y}`;
  });
  return steps.join(" ");
}

/** @param {Edge} edge @param {Spot[]} spots */
function drawEdge(edge, spots) {
  const { x = 0, y = 0, width = 0 } = spots[1] ?? {};
  const rate = svg("text", { class: "rate", x: x + width / 2, y: y - 5, "text-anchor": "middle" });
  const account = svg("text", { class: "account small", x: x + width / 2, y: y + 13, "text-anchor": "middle" });
  const title = svg("title");
  const element = svg(
    "g",
    { class: "edge", "data-edge": `${edge.stream}>${edge.to}` },
    title,
    svg("path", { d: curve(spots), "marker-end": "url(#arrow)" }),
    rate,
    account,
  );
  const port = edge.stream.includes(".") ? `${shortened(edge.stream.replace(/^[^.]*/, ""), 9)} ` : "";
  const update = (/** @type {Flows} */ flows) => {
    const routes = flows.routes.filter((it) => edge.routes.includes(it.route) && it.guarantee !== null);
    // Routes that begin alike have the same records, each in its own queue, so the worst of them counts.
    const alike = [...Map.groupBy(routes, (it) => it.route.split(" > ", 2).join()).values()];
    const sum = (/** @type {"pending" | "lost"} */ name) =>
      alike.reduce((sum, all) => sum + Math.max(...all.map((it) => it[name])), 0);
    const flow = Object.hasOwn(flows.rates, edge.stream) ? (flows.rates[edge.stream] ?? null) : 0;
    rate.textContent = port + (flow === null ? "…" : quantity(Number(flow.toPrecision(flow < 1 ? 2 : 3)), "/s"));
    account.textContent =
      routes.length > 0 ? `${quantity(sum("pending"))} waiting · ${quantity(sum("lost"))} lost` : "";
    const accounts = routes.map((it) => `${it.route}: ${whole(it.pending)} waiting, ${whole(it.lost)} lost`);
    title.textContent = [
      `${edge.stream} to ${edge.to}: ${flow === null ? "being measured" : quantity(flow, "records/s")}`,
      ...accounts,
    ].join("\n");
    element.classList.toggle("still", flow === 0);
    element.classList.toggle("losing", sum("lost") > 0);
  };
  return { element, update };
}

/** @param {Part} part @param {Spot | undefined} spot @param {() => void} choose */
function drawPart({ name, part, kind, on, enabled }, spot, choose) {
  const about = part === "bridge" ? `bridge to ${on}` : `${enabled === false ? "off: " : ""}${kind} on ${on}`;
  const onkeydown = (/** @type {KeyboardEvent} */ event) =>
    ["Enter", " "].includes(event.key) && [event.preventDefault(), choose()];
  const transform = `translate(${spot?.x},${(spot?.y ?? 0) - BOX.height / 2})`;
  return svg(
    "g",
    {
      class: `part ${part}`,
      transform,
      role: "button",
      tabindex: 0,
      "aria-label": `${name}, ${about}`,
      onclick: choose,
      onkeydown,
    },
    svg("title", {}, `${name}: ${about}`),
    svg("rect", {
      ...BOX,
      rx: part === "spy" ? BOX.height / 2 : part === "stone" ? 3 : 10,
      "stroke-dasharray": part === "bridge" && "6 3",
    }),
    svg("text", { class: "name", x: BOX.width / 2, y: 19, "text-anchor": "middle" }, shortened(name, 15)),
    svg("text", { class: "small", x: BOX.width / 2, y: 34, "text-anchor": "middle" }, shortened(about, 21)),
  );
}

/** @param {Graph} graph @param {(part: string) => void} choose */
export function drawGraph(graph, choose) {
  const makers = new Map(graph.streams.map((stream) => [stream.name, stream.from]));
  const links = graph.edges.map((edge) => ({ from: makers.get(edge.stream) ?? "", to: edge.to }));
  const sinks = graph.parts.filter((part) => part.part === "sink").map((part) => part.name);
  const { boxes, paths, width, height } = layOut(
    graph.parts.map((part) => part.name),
    links,
    new Set(sinks),
  );
  const edges = graph.edges.map((edge, at) => drawEdge(edge, paths[at] ?? []));
  const parts = new Map(
    graph.parts.map((part) => [part.name, drawPart(part, boxes.get(part.name), () => choose(part.name))]),
  );
  const arrow = svg(
    "marker",
    {
      id: "arrow",
      viewBox: "0 0 6 6",
      refX: 6,
      refY: 3,
      markerWidth: 7,
      markerHeight: 7,
      markerUnits: "userSpaceOnUse",
    },
    svg("path", { d: "M0,0 L6,3 L0,6 Z" }),
  );
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "The graph" },
    arrow,
    edges.map((edge) => edge.element),
    [...parts.values()],
  );
  [picture.style.maxWidth, picture.style.minWidth] = [`${width}px`, `${SMALLEST * width}px`];
  return {
    element: h("div", { class: "picture" }, picture),
    mark: (/** @type {string | null} */ chosen) =>
      parts.forEach((element, name) => (element.ariaPressed = String(name === chosen))),
    update(/** @type {Flows} */ flows) {
      edges.forEach((edge) => edge.update(flows));
      parts.forEach((element, name) =>
        element.classList.toggle(
          "troubled",
          flows.troubles.some((it) => it.part === name),
        ),
      );
    },
  };
}
