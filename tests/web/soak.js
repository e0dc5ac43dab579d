// Keeps the page open for tests/soak, and goes from view to view until it is stopped.
//
//   node soak.js ADDRESS

import { setTimeout as sleep } from "node:timers/promises";
import { launch } from "./browser.js";

const browser = await launch();
const page = await browser.newPage();
page.on("pageerror", (error) => console.log(`fault: ${error.stack}`));
for (;;) {
  for (const view of ["", "host?name=cn1", "graph", "jobs"]) {
    await page.goto(process.argv[2].replace("#", `${view}#`));
    await page.locator("main h1").waitFor();
    console.log(`showing /${view}`);
    await sleep(5000);
  }
}
