// The controls that choose a stream and one of its numbers.

import { fill, h, labelled, select } from "./dom.js";

/** @import { Field, Graph, Table } from "./types.js" */

/** @param {Field} field */
const isNumber = (field) => field.role !== "key" && !field.type.startsWith("string");

/** The numbers of a stream. The graph does not know those of a file or an application, but history may. @param {Graph} graph @param {Table[]} tables @param {string} name */
export function numbersOf(graph, tables, name) {
  const declared = graph.streams.find((stream) => stream.name === name)?.fields ?? [];
  const stored = graph.streams.find((stream) => stream.name === name)?.open
    ? (tables.find((table) => table.stream === name)?.columns ?? [])
    : [];
  return [...new Map([...stored, ...declared].filter(isNumber).map((field) => [field.field, field])).values()];
}

/** The streams that may have numbers. A bridge carries those of others. @param {Graph} graph */
export function streamsOf(graph) {
  const makers = new Set(graph.parts.filter((part) => part.part !== "bridge").map((part) => part.name));
  return graph.streams
    .filter((stream) => makers.has(stream.from) && (stream.open || stream.fields.some(isNumber)))
    .map((stream) => stream.name);
}

export class FieldPicker {
  /** @param {Graph} graph @param {Table[]} tables @param {string | null} stream @param {string | null} field */
  constructor(graph, tables, stream, field) {
    this.stream = select("Stream", streamsOf(graph), stream);
    /** @type {HTMLInputElement | HTMLSelectElement} */
    this.field = h("select");
    const holder = h("label");
    const offer = (/** @type {string | null} */ chosen) => {
      const numbers = numbersOf(graph, tables, this.stream.value);
      const names = numbers.map(
        (it) => /** @type {[string, string]} */ ([it.field, it.role === "counter" ? `${it.field} (rate)` : it.field]),
      );
      const isOpen =
        graph.streams.find((it) => it.name === this.stream.value)?.open &&
        (names.length === 0 || (chosen && !names.some(([name]) => name === chosen)));
      this.field = isOpen
        ? h("input", { "aria-label": "Field", size: 14, value: chosen, placeholder: "its name" })
        : select("Field", names, chosen);
      fill(holder, "Field", this.field);
    };
    offer(field);
    this.stream.addEventListener("change", () => offer(null));
    this.elements = [labelled("Stream", this.stream), holder];
  }
}
