// Opens the page in Chromium, and prints what it was sent and what it drew, as JSON.
//
//   node page.js ADDRESS heat SECONDS   says `ready` when the heat map is full, and then watches it
//   node page.js ADDRESS day
//   node page.js ADDRESS torus          on `cairn fabric view`

import { setTimeout as sleep } from "node:timers/promises";
import { launch } from "../tests/web/browser.js";

const [address, what, seconds] = process.argv.slice(2);
const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1600, height: 1000 } });
page.setDefaultTimeout(120_000);

/** In the page: notes each paint of the heat map, with the values that it had. */
async function watchPaints() {
  const { HeatMap } = await import("/heatmap.js");
  const { paint } = HeatMap.prototype;
  window.paints = [];
  HeatMap.prototype.paint = function (context, ...size) {
    const began = performance.now();
    paint.call(this, context, ...size);
    // Reading a pixel makes the canvas finish its drawing.
    context.getImageData(0, 0, 1, 1);
    const millis = performance.now() - began;
    const known = this.hosts.map(({ host }) => this.known(host)).filter(({ value }) => value !== null);
    const ages = Float64Array.from(known, ({ age }) => age).sort();
    const sum = known.reduce((sum, { value }) => sum + value, 0);
    window.paints.push({
      millis,
      sum,
      share: known.length / this.hosts.length,
      age: ages[Math.floor(0.99 * ages.length)],
    });
  };
}

async function heat() {
  await page.goto(address.replace("#", "host#"));
  await page.evaluate(watchPaints);
  await page.evaluate(() => {
    history.pushState(null, "", "/?stream=simulated&field=v0");
    dispatchEvent(new PopStateEvent("popstate"));
  });
  await page.waitForFunction(() => window.paints.at(-1)?.share > 0.99);
  await page.evaluate(() => (window.paints = []));
  console.log("ready");
  await sleep(1000 * seconds);
  const paints = await page.evaluate(() => window.paints);
  const median = (name) => paints.map((it) => it[name]).sort((a, b) => a - b)[paints.length >> 1];
  // The values are random, so a picture with another sum is a new one.
  const pictures = new Set(paints.map((it) => it.sum)).size;
  return {
    pictures: pictures / seconds,
    share: Math.min(...paints.map((it) => it.share)),
    age: median("age"),
    millis: median("millis"),
  };
}

async function day() {
  const answered = page.waitForResponse(/table=day/);
  await page.goto(address.replace("#", "host?name=sim00001&chart=day/watts&from=2026-01-01&to=2026-01-02#"));
  const response = await answered;
  const [{ series }, { responseBodySize: bytes }] = [await response.json(), await response.request().sizes()];
  const { width } = await page.getByRole("application").first().boundingBox();
  return { points: series[0].mean.length, pixels: width, bytes, millis: response.request().timing().responseEnd };
}

/** In the page: the milliseconds from an act until the panels' canvases are painted. */
async function timeOf(what) {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const [slices, began] = [document.querySelector('section[aria-label="4D slices"] canvas'), performance.now()];
  if (what === "frame") {
    slices.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowLeft", shiftKey: true, bubbles: true }));
  } else {
    const menu = document.querySelector('select[aria-label="Axes"]');
    menu.selectedIndex = (menu.selectedIndex + 1) % menu.length;
    menu.dispatchEvent(new Event("change"));
    do await frame();
    while (document.querySelector(".sides").ariaBusy === "true");
  }
  await frame();
  slices.getContext("2d").getImageData(0, 0, 1, 1);
  return performance.now() - began;
}

async function torus() {
  await page.goto(address);
  await page.getByRole("region", { name: "4D slices" }).scrollIntoViewIfNeeded();
  const times = { choice: [], frame: [] };
  for (let way = 0; way < 12; way++)
    for (const what of ["choice", "frame"]) times[what].push(await page.evaluate(timeOf, what));
  return Object.fromEntries(Object.entries(times).map(([what, all]) => [what, all.sort((a, b) => a - b)[6]]));
}

try {
  console.log(JSON.stringify(await { heat, day, torus }[what]()));
} finally {
  await browser.close();
}
