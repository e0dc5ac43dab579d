// What the page reads of the API's answers. `openapi.json` describes them in full.

export interface Session {
  role: "admin" | "viewer";
  version: string;
  alone: boolean;
  /** Whether this is `cairn fabric view`. */
  files?: boolean;
  time: string;
}

/** What a view is given. Its work ends with `signal`. */
export interface View {
  root: HTMLElement;
  params: URLSearchParams;
  signal: AbortSignal;
  session: Session;
  /** Changes parameters of the address without showing the view anew. Null removes one. */
  remember(changes: Params): void;
  /** The same, and shows the view anew. */
  change(changes: Params): void;
  go(address: string): void;
}

export type Params = Record<string, string | number | string[] | null | undefined>;

export interface Host {
  host: string;
  state: "up" | "silent" | "stopped" | "absent" | "other";
  since: string | null;
  trouble: string | null;
  simulated: boolean;
  silenced: boolean;
  alerts: { alert: string; since: string; groups: number }[];
  zooms: { zoom: string; remaining: number; cause: string }[];
  jobs: string[];
}

export interface Hosts {
  graph: number | null;
  age: number;
  refresh: number;
  chosen: string | null;
  jobs: string[];
  hosts: Host[];
}

export interface Field {
  field: string;
  type: string;
  unit: string;
  role: string;
}
export interface Stream {
  name: string;
  from: string;
  fields: Field[];
  open: boolean;
}
export interface Part {
  name: string;
  part: "spy" | "stone" | "bridge" | "sink";
  kind: string;
  on: string;
  keys: string;
  every?: number | null;
  enabled?: boolean;
}
export interface Edge {
  stream: string;
  to: string;
  routes: string[];
}
export interface Zoom {
  name: string;
  lasts: number;
  enable: Record<string, number>;
  watch: string | null;
  of_job: boolean;
  group: string | null;
}
export interface Colouring {
  stream: string;
  field: string;
  of: string | null;
  reduce: string;
  where: string | null;
}

export interface Graph {
  graph: number;
  text: string;
  canary: string | null;
  groups: Record<string, string>;
  parts: Part[];
  streams: Stream[];
  edges: Edge[];
  zooms: Zoom[];
  colourings: { title: string; colouring: Colouring }[];
}

export interface Route {
  route: string;
  guarantee: string | null;
  produced: number;
  delivered: number;
  pending: number;
  lost: number;
  reasons: Record<string, number>;
  outdated: string;
}

export interface Flows {
  graph: number | null;
  canary: { graph: number; hosts: string } | null;
  refresh: number;
  rates: Record<string, number | null>;
  routes: Route[];
  stones: { stone: string; hosts: string; dropped: Record<string, number>; warnings: string[] }[];
  troubles: { part: string; why: string; hosts: string }[];
  notes: string[];
}

export interface Spy {
  host: string;
  spy: string;
  state: string;
  why: string | null;
  every: number | null;
  set_by: string;
  remaining: number | null;
  samples: number;
  records: number;
  cpu: number | null;
}

export interface Spies {
  spies: Spy[];
  unreachable: string;
}
export interface Applied {
  hosts: string;
  unreachable: string;
}
export interface Diagnostic {
  line: number;
  column: number;
  message: string;
  help: string | null;
}
export interface Checked {
  errors: Diagnostic[];
  warnings: Diagnostic[];
}

export interface Deployment extends Checked {
  outcome: "invalid" | "refused" | "planned" | "unchanged" | "deployed";
  graph: number | null;
  canary: string | null;
  summary: string;
  refusals: { hosts: string; why: string }[];
  hosts: string;
  unreachable: string;
  overridden: string[];
  notes: string[];
}

export interface Table {
  name: string;
  stream: string;
  columns: (Field & { name: string })[];
}
export interface Reading {
  stream: string;
  fields: string[];
  of: string | null;
}
export interface Panel {
  title: string;
  spy: string | null;
  reading: Reading;
  table: string | null;
  key?: string;
}
export interface Named {
  host: string;
  field: string;
  keys: Record<string, string>;
  unit: string;
}

export interface Past {
  from: string;
  step_ms: number;
  series: (Named & { mean: (number | null)[]; min: (number | null)[]; max: (number | null)[] })[];
  warnings: string[];
}

export interface Sample extends Named {
  time: string;
  value: number | null;
  interval: number | null;
}
export interface Frame {
  unit: string | null;
  missed: number;
  hosts: string[];
  values: (number | null)[];
  ages: (number | null)[];
}

/** Times are Unix milliseconds. A point stands for `span` of them. */
export interface Point {
  time: number;
  span: number;
  value: number | null;
  min?: number | null;
  max?: number | null;
}
export interface Line {
  label: string;
  points: Point[];
}
export interface Span {
  from: number;
  to: number;
}

export type Cell = string | number | bigint | boolean | null | Cell[];
export interface Result {
  columns: string[];
  rows: Cell[][];
  truncated: boolean;
  warnings: string[];
}

/** A job, or one of its nodes. A figure that was not measured is null. */
export interface Account {
  job: string;
  host: string;
  user: string | null;
  uid: number | null;
  account: string | null;
  name: string | null;
  started: string | null;
  ended: string | null;
  exit_code: number | null;
  complete: boolean | null;
  lower_bounds: string[] | null;
  [figure: string]: unknown;
}

export interface TracedFile {
  path: string;
  bytes_read: number;
  bytes_written: number;
  reads: number;
  writes: number;
  small_writes: number;
  read_seconds: number;
  write_seconds: number;
  sync_seconds: number;
  metadata_seconds: number;
}

export interface Job {
  heading: string;
  lines: [string, string][];
  hosts: string;
  report: Account & {
    state: "running" | "ended";
    per_node: Account[];
    traced_io: { files: TracedFile[]; more_files: number; traces: string[] } | null;
  };
}

export interface Timeline extends Span {
  activities: string[];
  rows: { name: string; columns: (number[] | null)[] }[];
}

export interface Trace {
  directory: string;
  findings: { kind: string; summary: string; advice: string }[];
  missing: string[];
  notes: string[];
  timeline: Timeline | null;
}

export type Place = [number, number, number];
export interface Mark {
  shape: "line" | "box" | "dot" | "ring" | "text" | "caption";
  at: Place;
  to: Place;
  size: number;
  /** A number is a place on the colour scale, from 0 to 255. */
  paint: number | "missing" | "faded" | "clear" | "ink" | "faint" | "rule" | "accent";
  text?: string;
  go?: [string, string][];
  also?: [string, string][];
}
export interface FabricPanel {
  name: string;
  title: string;
  note: string;
  turn: [number, number] | null;
  marks: Mark[];
}
export interface FabricPicture {
  field: string;
  scales: [name: string, low: string, high: string][];
  menus: { name: string; label: string; options: [string, string][]; chosen: string }[];
  sides: { title: string; simulated: boolean; panels: FabricPanel[]; distribution: string[][] }[];
}
export interface Fabric {
  runs: string[];
  summary: { kind: string; links: number | null; notes: string[] } | null;
  times: (Span & { step: number }) | null;
  live: boolean;
  unit: string;
  history: Line[];
  notes: string[];
  picture: FabricPicture | null;
}
