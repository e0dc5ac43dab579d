// Calls every route, and requires each request and answer to be just what the description says.

import assert from "node:assert/strict";
import Ajv from "ajv/dist/2020.js";
import { ADMIN, PAGE, cairn } from "./rig.js";

const closed = (_, value) => (value?.properties ? { additionalProperties: false, ...value } : value);
const description = JSON.parse(await (await fetch(`${PAGE}/openapi.json`)).text(), closed);
const ajv = new Ajv({ strict: false, validateFormats: false });
const fits = (schema, value, what) =>
  assert.ok(
    ajv.validate({ ...schema, components: description.components }, value),
    `${what}: ${ajv.errorsText()} in ${JSON.stringify(value)}`,
  );

const { text } = cairn("graph");
const GIVEN = {
  zoom: { zoom: "closer", action: "start", on: "cn1", for: "1m" },
  switch: { spy: "mem", action: "enable", on: "left", every: "100ms", for: "1m" },
  hosts: { on: "compute" },
  spies: { grouped: true },
  check: { text: "[spies.cpuu]" },
  plan: { text: text.replace("500ms", "1s") },
  deploy: { text: text.replace("500ms", "1s"), canary: "cn1", base: 1 },
  rollback: { base: 1 },
  chart: { table: "past", field: "watts", from: "2026-01-01", to: "2026-01-02", steps: 9 },
  query: { sql: "SELECT * FROM past LIMIT 2", timeout: "10s" },
  jobs: { from: "1h" },
  job: { id: "41" },
  trace: { id: "41", width: 600 },
  subscribe: { stream: "level", on: "cn1", where: "value > 0" },
  heat: { stream: "level", field: "value", reduce: "sum" },
  samples: { readings: [{ stream: "cores", fields: ["busy"], of: "total" }], on: "cn1" },
};

cairn("zoom", "start", "closer", "--on", "cn2");
cairn("silence", "start", "cn3");
for (const [path, methods] of Object.entries(description.paths)) {
  const [[method, { operationId, parameters = [], requestBody, responses }]] = Object.entries(methods);
  const given = GIVEN[operationId] ?? {};
  if (requestBody) fits(requestBody.content["application/json"].schema, given, path);
  else
    assert.deepEqual(
      Object.keys(given).filter((name) => !parameters.some((it) => it.name === name)),
      [],
      path,
    );
  const headers = { Authorization: `Bearer ${ADMIN}`, "Content-Type": "application/json" };
  const [query, body] = requestBody ? ["", JSON.stringify(given)] : [new URLSearchParams(given), undefined];
  const response = await fetch(`${PAGE}${path}?${query}`, {
    method,
    headers,
    body,
    signal: AbortSignal.timeout(60_000),
  });
  assert.equal(response.status, 200, path);
  const { schema } = responses[200].content[response.headers.get("Content-Type")];
  let answer = "";
  for await (const part of response.body.pipeThrough(new TextDecoderStream())) {
    answer += part;
    if (answer.split("\n").length > 3) break;
  }
  answer
    .split("\n")
    .slice(0, 3)
    .filter(Boolean)
    .forEach((line) => fits(schema, JSON.parse(line), path));
}
