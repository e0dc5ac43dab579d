//! What `cairn fabric view` draws, as marks and as SVG.

use serde_json::{Value, json};

use crate::harness::{Cluster, Process, assert_has, records, until};
use crate::site::{Door, MARKUP};
use crate::{TREE, refused};

struct Viewer(Door, #[allow(dead_code)] Process);

impl Viewer {
    fn of(place: &Cluster, files: &[&str]) -> Viewer {
        let (door, server) = Door::of_files(place, files);
        Viewer(door, server)
    }

    fn picture(&self, settings: &str) -> Value {
        self.0.ok(&format!("fabric?{settings}"), None)["picture"].take()
    }

    fn side(&self, settings: &str) -> Value {
        self.picture(settings)["sides"][0].take()
    }
}

fn marks<'a>(side: &'a Value, panel: &str, shape: &'a str) -> impl Iterator<Item = &'a Value> + use<'a> {
    let panel = side["panels"].as_array().unwrap().iter().find(|it| it["name"] == panel).unwrap();
    panel["marks"].as_array().unwrap().iter().filter(move |it| it["shape"] == shape)
}

pub fn tips<'a>(side: &'a Value, panel: &str) -> Vec<&'a str> {
    marks(side, panel, "box").chain(marks(side, panel, "line")).filter_map(|it| it["text"].as_str()).collect()
}

fn paint<'a>(side: &'a Value, panel: &str, heading: &str) -> &'a Value {
    let is_meant = |mark: &&Value| mark["text"].as_str().is_some_and(|it| it.lines().next() == Some(heading));
    &marks(side, panel, "box").find(is_meant).unwrap_or_else(|| panic!("no {heading}"))["paint"]
}

#[test]
fn a_cell_of_theta_has_its_48_links_and_a_row_receives() {
    let (Some(theta), place) = (crate::captured("aries-theta/theta.interconnect"), Cluster::empty()) else { return };
    let text = std::fs::read_to_string(&theta).unwrap();
    let end = |word: &str| word.split('(').next().unwrap().replace("a0l", "a0:");
    let is_meant = |words: &Vec<&str>| words[0].contains("(2:") && words[3].contains("(5:");
    let links = text.lines().map(|line| line.split_whitespace().collect()).filter(is_meant);
    let rows = links.zip([0, 1, 8]).map(|(words, value)| format!("{} > {},{value}\n", end(words[0]), end(words[3])));
    let viewer =
        Viewer::of(&place, &[&theta, place.write("v.csv", &format!("link,ratio\n{}", String::from_iter(rows)))]);

    let (side, heading) = (viewer.side("sender=2&receiver=5"), "From group 2 to group 5");
    let cell = marks(&side, "Groups", "box").find(|it| it["paint"] == 255).unwrap();
    let tip = cell["text"].as_str().unwrap();
    assert!(tip.starts_with(&format!("{heading}\n48 links, 45 with no data\nmaximum 8, mean 3\n")), "{tip}");
    assert!(tip.matches(" > ").count() == 48 && cell["at"][0].as_f64() < cell["at"][1].as_f64());
    assert_eq!(paint(&side, "Groups", "From group 5 to group 2"), "missing");
    assert_eq!(paint(&viewer.side("reduce=mean"), "Groups", heading), 96);
    assert_eq!(tips(&side, "Routers").len(), 2 * 3 * 96);
    let table = side["distribution"].as_array().unwrap();
    assert_eq!(table.last().unwrap(), &json!(["No data", "12,960", "3,453", "12,960", "29,373", "99.99%"]));
}

#[test]
fn the_empty_slots_of_a_partly_populated_machine_are_missing() {
    let Some(mutrino) = crate::captured("aries-mutrino-maps/rtr-mutrino.out") else { return };
    let side = Viewer::of(&Cluster::empty(), &[&mutrino]).side("sender=0");
    assert_eq!(tips(&side, "Routers").iter().filter(|it| it.starts_with("No router")).count(), 3 * 28);
    assert!(marks(&side, "Routers", "box").all(|it| it["paint"] == "missing"));
}

#[test]
fn no_axis_of_the_5d_torus_is_mixed_up_in_any_of_the_twelve_ways() {
    let Some(meta) = crate::captured("boxfish/bgq_synthetic_meta.yaml") else { return };
    let viewer = Viewer::of(&Cluster::empty(), &[&meta]);
    let first = viewer.side("");
    let ways = Vec::from_iter(tips(&first, "Minimaps").into_iter().filter_map(|it| it.strip_prefix("Minimap ")));
    assert_eq!(
        ways.join(" "),
        "a,b,c/d a,b,d/c a,c,d/b b,a,c/d b,a,d/c b,c,d/a c,a,b/d c,a,d/b c,b,d/a d,a,b/c d,a,c/b d,b,c/a"
    );
    // In region 1, a link's value is its source's coordinates as digits.
    let (weight, size) = (|axis: u8| 10_f64.powi(i32::from(b'e' - axis)), |axis: u8| f64::from(6 - (axis - b'a')));
    for way in [ways[0], ways[5], ways[7], ways[9]] {
        let [k, _, x, _, y, _, fourth] = way.as_bytes().try_into().unwrap();
        let side = viewer.side(&format!("field=packets&region=1&direction=positive&axes={way}"));
        let heading = format!("Along {0} from {0} = 1, {1} = 0\n", x as char, y as char);
        let means =
            tips(&side, "Hyperplanes").into_iter().filter_map(|it| it.strip_prefix(&heading)?.strip_prefix("mean "));
        let means = Vec::from_iter(means);
        assert_eq!(means.len() as f64, 2.0 * size(fourth));
        for (plane, text) in means.into_iter().enumerate() {
            let found: f64 = text.split(", ").next().unwrap().replace(',', "").parse().unwrap();
            let wanted = weight(x)
                + weight(k) * (size(k) - 1.0) / 2.0
                + weight(fourth) * (plane / 2) as f64
                + (plane % 2) as f64;
            assert_eq!(found, wanted, "{way}, {plane}");
        }
    }
    // 6 hyperplanes of 120 nodes, each with rings of 14 and 6 links; 2 × 2 × 120 on the fourth axis, and 3 × 120 on the fifth.
    let lines = |settings: &str| marks(&viewer.side(settings), "4D slices", "line").count();
    let modes = [
        "mode=all",
        "mode=all&layout=inset",
        "mode=outer&layout=inset",
        "mode=fifth&layout=inset",
        "mode=fifth&layout=inset&off=d0e1",
    ];
    let inner = 6 * (6 * (14 + 6) + 5 * 20);
    assert_eq!(modes.map(lines), [inner + 480, inner + 840, 840, 360, 240]);
    let rings = |settings: &str| marks(&viewer.side(settings), "Minimaps", "ring").count();
    assert!(rings("") == 0 && rings("variance=circles") > 100);
}

#[test]
fn the_projection_of_a_real_3d_run_has_the_links_that_boxfish_draws() {
    let Some(meta) = crate::captured("boxfish/bgpc_meta.yaml") else { return };
    let side = Viewer::of(&Cluster::empty(), &[&meta]).side("");
    assert_eq!(marks(&side, "Projection", "line").count(), 512 + 448);
    assert_eq!(marks(&side, "3D slice", "line").count(), 1536);
    assert_eq!(tips(&side, "Minimaps").iter().filter(|it| it.starts_with("Minimap")).count(), 3);
}

#[test]
fn two_runs_share_a_scale_and_filters_fade_what_is_outside() {
    let place = Cluster::empty();
    place.write("a.csv", "time,link,wait\n2026-01-01T00:00:10Z,cn1 > s1,1\n2026-01-01T00:00:20Z,cn1 > s1,2\n2026-01-01T00:00:20Z,cn3 > s2,0\n");
    place.write("b.csv", "Time;Link;wait\r\n2026-01-01 00:00:20;cn1 > s1;10,0\r\n");
    let viewer = Viewer::of(&place, &[place.write("tree", TREE), "a.csv", "b.csv"]);
    let both = viewer.picture("versus=b");
    assert_eq!(both["scales"], json!([["wait", "0", "10"]]));
    assert_eq!([0, 1].map(|at| paint(&both["sides"][at], "Levels", "cn1")), [51, 255]);
    for (settings, wanted) in [
        ("", json!([255, 0, "missing"])),
        ("low=1", json!([255, "faded", "missing"])),
        ("on=cn3", json!(["faded", 0, "faded"])),
        ("direction=down", json!(["missing", "missing", "missing"])),
        ("time=2026-01-01T00:00:10Z&low=0&high=5", json!([51, "missing", "missing"])),
    ] {
        let side = viewer.side(settings);
        assert_eq!(json!(["cn1", "cn3", "cn4"].map(|host| paint(&side, "Levels", host))), wanted, "{settings}");
    }
    for (settings, why) in
        [("feild=x", "field"), ("field=x", "there is `wait`"), ("low=2&high=1", "above"), ("run=c", "`c`")]
    {
        let (status, answer) = viewer.0.ask(&format!("fabric?{settings}"), None);
        assert_eq!(status, 400);
        assert_has(answer["error"].as_str().unwrap(), why);
    }
    assert_eq!(Door { token: "0".into(), ..viewer.0.clone() }.ask("fabric", None).0, 401);
}

#[test]
fn names_stay_text_in_an_svg_which_replaces_no_file() {
    let place = Cluster::empty();
    place.write("net", &format!("SW 1 1 0x0a 4x NDR - CA 2 1 0x0b ( '{MARKUP}&' - 'cn1 mlx5_0' )\n"));
    place.ok(&["fabric", "view", "net", "--svg", "net.svg", "--set", "node=cn1"]);
    let text = std::fs::read_to_string(place.dir().join("net.svg")).unwrap();
    let picture = roxmltree::Document::parse(&text).unwrap();
    assert!(picture.descendants().any(|it| it.text().is_some_and(|text| text.contains(&format!("> {MARKUP}&:1")))));
    refused(&place, &["fabric", "view", "net", "--svg", "net.svg"], "--force");
    refused(
        &place,
        &["fabric", "view", "net", place.write("v.csv", "link,x\na > b,1\n"), "--svg", "-"],
        "no record of a link",
    );
}

#[test]
fn each_link_of_a_file_has_its_own_pace() {
    let place = Cluster::empty();
    let rows =
        |link: &str, step: usize| String::from_iter((0..=100).step_by(step).map(|at| format!("{at},{link},{at}\n")));
    place.write("v.csv", &format!("time,link,x\n{}{}", rows("cn1 > s1", 2), rows("cn2 > s1", 30)));
    let viewer = Viewer::of(&place, &[place.write("tree", TREE), "v.csv"]);
    for (settings, values) in [("", [100, 90]), ("time=1970-01-01T00:00:35Z", [36, 60])] {
        let tips = tips(&viewer.side(settings), "Levels").join("\n");
        (1..).zip(values).for_each(|(host, value)| assert_has(&tips, &format!("cn{host} > s1: {value}\n")));
    }
}

#[test]
fn a_slow_source_is_found_in_history_beside_a_quick_one() {
    let (cluster, ranger) = Cluster::start(&["--web", "0", "--allow-read", "."]);
    cluster.write("tree", TREE);
    let source = |name: &str, every: &str| {
        format!(
            "[spies.{name}]\nkind = 'sequence'\non = 'ranger'\nevery = '{every}'\n\
             [stones.{name}_port]\nkind = 'transform'\nfrom = '{name}'\nset = {{ node = \"'{name}'\", x = '7' }}\n"
        )
    };
    let stones = "[stones.net]\nkind = 'links'\nfrom = ['cn1_port', 'cn2_port']\ntopology = 'tree'\nsent = { x = 'x' }\n\
                  [stones.kept]\nkind = 'store'\nfrom = 'net'\n";
    cluster.deploy(&(source("cn1", "1s") + &source("cn2", "10m") + stones));
    let door = Door::of(&ranger, "web page: ");
    let sql = "SELECT min(time) AS first FROM net HAVING count(DISTINCT link) = 2";
    let first = until("both are stored", || {
        records(&String::from_utf8_lossy(&cluster.run(&["query", "--json", sql]).stdout)).pop()
    });
    let first: cairn::record::Time = first["first"].as_str().unwrap().parse().unwrap();
    let view = door.ok(&format!("fabric?time={}", first - std::time::Duration::from_secs(200)), None);
    assert_has(&tips(&view["picture"]["sides"][0], "Levels").join("\n"), "cn2 > s1: 7");
}
