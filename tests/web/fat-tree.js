// On a cluster, whose hosts report the counters of their ports.

import { point, setting } from "./marks.js";
import { MARKUP, cairn, reads, region, scenario, shot } from "./rig.js";

await scenario(async ({ page, open }) => {
  await open("/fabric");
  await reads(page.locator("main"), "The deployed graph has no links stone.");
  cairn("deploy", "fat-tree.toml");
  await reads(page.locator(".legend").first(), /traffic .*0 bytes\/s/);
  await reads(await point(page, "Levels", /^cn1\n/), "cn1:mlx5_0/1 > s1:1: 0 bytes/s");
  await reads(await point(page, "Levels", /^cn2\n/), "cn2:mlx5_0/1 > s1:2: no data");
  await point(page, "Levels", /^s1 and /, {});
  await reads(region(page, "Between"), `Between s1 and ${MARKUP}`);
  await point(page, "Levels", /^s1\n/, {});
  await point(page, "Links", /cn1.* > s1/, {});
  await reads(region(page, "History"), `traffic on ${setting(page, "link")}`);
  await shot(page, "fat-tree");
});
