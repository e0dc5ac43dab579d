// Lays a graph out from left to right, in columns. An edge has a place of its own in each column that it crosses, so it
// passes through no box, and its label covers nothing.

/** @typedef {{ x: number, y: number, width: number, height: number, before: Spot[], after: Spot[] }} Spot `y` is its middle. */

export const BOX = { width: 136, height: 44 };
const LABEL = { width: 132, height: 28 };
const [BEND, GAP, MARGIN, SWEEPS] = [20, 8, 8, 6];

/** @param {Spot[]} spots */
const middle = (spots) => spots.reduce((sum, spot) => sum + spot.y, 0) / spots.length;

/** Moves a column's spots towards their neighbours, and parts those that would overlap. @param {Spot[]} column @param {"before" | "after"} side */
function settle(column, side) {
  column.forEach((spot) => (spot.y = spot[side].length > 0 ? middle(spot[side]) : spot.y));
  column.sort((a, b) => a.y - b.y);
  /** Runs of spots that touch, each at the mean of where its members want to be. @type {{ spots: Spot[], top: number, height: number }[]} */
  const runs = [];
  for (const spot of column) {
    let run = { spots: [spot], top: spot.y - spot.height / 2, height: spot.height + GAP };
    for (let last = runs.at(-1); last && last.top + last.height > run.top; last = runs.at(-1)) {
      const [above, below] = [last.spots.length, run.spots.length];
      run = {
        spots: [...last.spots, ...run.spots],
        top: (above * last.top + below * (run.top - last.height)) / (above + below),
        height: last.height + run.height,
      };
      runs.pop();
    }
    runs.push(run);
  }
  for (const run of runs) {
    run.spots.reduce((top, spot) => {
      spot.y = top + spot.height / 2;
      return top + spot.height + GAP;
    }, run.top);
  }
}

/**
 * @param {string[]} names Each after all that lead to it.
 * @param {{ from: string, to: string }[]} edges
 * @param {Set<string>} ends Those that go in the last column. None leads anywhere.
 * @returns {{ boxes: Map<string, Spot>, paths: Spot[][], width: number, height: number }} A path's second spot is for its label.
 */
export function layOut(names, edges, ends) {
  /** Boxes have the even columns. @type {Map<string, number>} */
  const ranks = new Map();
  names.forEach((name) =>
    ranks.set(name, Math.max(0, ...edges.filter((it) => it.to === name).map((it) => (ranks.get(it.from) ?? 0) + 2))),
  );
  const lastRank = Math.max(0, ...ranks.values());
  ends.forEach((name) => ranks.set(name, lastRank));
  /** @type {Spot[][]} */
  const columns = [];
  const place = (/** @type {number} */ rank, /** @type {number} */ height) => {
    const column = (columns[rank] ??= []);
    /** @type {Spot} */
    const spot = {
      x: 0,
      y: column.length * (BOX.height + GAP),
      width: (rank % 2 ? LABEL : BOX).width,
      height,
      before: [],
      after: [],
    };
    column.push(spot);
    return spot;
  };
  const boxes = new Map(names.map((name) => [name, place(ranks.get(name) ?? 0, BOX.height)]));
  const paths = edges.map(({ from, to }) => {
    const [first, last] = [ranks.get(from) ?? 0, ranks.get(to) ?? 0];
    const between = Array.from({ length: last - first - 1 }, (_, at) =>
      place(first + 1 + at, at === 0 ? LABEL.height : 0),
    );
    const path = [boxes.get(from), ...between, boxes.get(to)].filter((spot) => spot !== undefined);
    path.forEach((spot, at) => [
      spot.before.push(...path.slice(Math.max(0, at - 1), at)),
      spot.after.push(...path.slice(at + 1, at + 2)),
    ]);
    return path;
  });
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    columns.toReversed().forEach((column) => settle(column, "after"));
    columns.forEach((column) => settle(column, "before"));
  }
  // A steep bend needs more room.
  columns.reduce((x, column) => {
    column.forEach((spot) => (spot.x = x));
    const steepest = column
      .flatMap((spot) => spot.after.map((next) => Math.abs(next.y - spot.y)))
      .reduce((a, b) => Math.max(a, b), 0);
    return x + (column[0]?.width ?? 0) + Math.min(6 * BEND, BEND + steepest / 4);
  }, MARGIN);
  const all = columns.flat();
  const top = all.reduce((top, spot) => Math.min(top, spot.y - spot.height / 2), Infinity);
  all.forEach((spot) => (spot.y += MARGIN - top));
  const furthest = (/** @type {(spot: Spot) => number} */ edge) =>
    all.reduce((most, spot) => Math.max(most, edge(spot)), 0) + MARGIN;
  return { boxes, paths, width: furthest((it) => it.x + it.width), height: furthest((it) => it.y + it.height / 2) };
}
