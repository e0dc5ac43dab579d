//! Chromium, through each view.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use crate::harness::{CAIRN, Cluster, has};
use crate::site::{Door, MARKUP, Site};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A browser takes all the CPU that it can get, so they take turns.
static TURN: Mutex<()> = Mutex::new(());

fn can_browse() -> bool {
    let has_tools = Path::new(ROOT).join("node_modules/playwright-core").exists();
    if !has_tools {
        println!("skipped: the tools of package.json are not installed; `tests/run --prepare` fetches them");
    }
    has_tools && has("node") && has("chromium")
}

fn run(script: &str, cluster: &Cluster, admin: &Door, more: &[(&str, String)]) {
    let mut node = cluster.command("node", &[&format!("{ROOT}/tests/web/{script}.js")]);
    node.envs([("CAIRN", CAIRN), ("PAGE", &admin.url), ("ADMIN", &admin.token), ("MARKUP", MARKUP)])
        .envs(more.to_vec());
    let output = node.env("SCREENSHOTS", Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots")).output().unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

fn browse(script: &str, prepare: impl FnOnce() -> Site) {
    if can_browse() {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let site = prepare();
        let more = [("VIEWER", site.viewer.token.clone()), ("RANGER_PID", site.ranger.id().to_string())];
        run(script, &site.cluster, &site.admin, &more);
    }
}

fn with_jobs() -> Site {
    let site = Site::new();
    site.run_traced("41", "traces");
    site.begin(MARKUP, &["cn2"]);
    site
}

#[test]
fn the_cluster_is_a_heat_map_with_marks_and_filters() {
    browse("cluster", with_jobs);
}

#[test]
fn a_host_has_charts_with_gaps_a_drag_to_zoom_and_finer_data_from_a_zoom() {
    browse("host", Site::new);
}

#[test]
fn the_graph_is_drawn_tapped_switched_edited_deployed_and_rolled_back() {
    browse("graph", Site::new);
}

#[test]
fn a_job_has_its_report_charts_findings_and_timeline() {
    browse("jobs", with_jobs);
}

#[test]
fn a_query_gives_a_table_a_chart_and_a_file() {
    browse("explore", Site::new);
}

#[test]
fn every_view_says_when_it_is_empty_or_disconnected_and_another_site_can_do_nothing() {
    browse("frame", Site::bare);
}

#[test]
fn every_answer_is_as_the_openapi_description_says() {
    browse("openapi", with_jobs);
}

#[test]
fn a_run_with_no_set_up_shows_this_machine() {
    if can_browse() {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let (cluster, _ranger) = Cluster::start(&["--no-web"]);
        let alone = cluster.spawn(&["run", "--name", "here"]);
        run("alone", &cluster, &Door::of(&alone, "web page: "), &[]);
    }
}

/// Runs a script on the files of a simulation.
fn browse_simulated(script: &str, flags: &str) {
    if can_browse() {
        let (_turn, place) = (TURN.lock().unwrap_or_else(PoisonError::into_inner), Cluster::empty());
        place.ok(&Vec::from_iter("fabric simulate --out run".split(' ').chain(flags.split(' '))));
        let (door, _server) = Door::of_files(&place, &["run"]);
        run(script, &place, &door, &[]);
    }
}

#[test]
fn a_dragonfly_leads_from_its_groups_to_one_links_history() {
    browse_simulated("dragonfly", "--dragonfly 3 --pattern bisection --mapping random --ranks-per-node 1 --steps 3");
}

#[test]
fn the_views_of_a_5d_torus_are_linked_filtered_and_compared() {
    browse_simulated("torus", "--torus 4x4x4x4x2 --mapping ABCDET --mapping random --mapping tiled --steps 2");
}

#[test]
fn a_3d_torus_has_its_projection() {
    browse_simulated("flat-torus", "--torus 8x4x4 --mapping random");
}

#[test]
fn a_fat_tree_is_live_on_a_cluster() {
    browse("fat-tree", || {
        let mut site = Site::bare();
        let port = "sys/class/infiniband/mlx5_0/ports/1/counters";
        for dir in [port, "proc"] {
            std::fs::create_dir_all(site.cluster.dir().join(dir)).unwrap();
        }
        site.cluster.write(&format!("{port}/port_xmit_data"), "7\n");
        let cable = |near: &str, far: &str, names: [&str; 2]| {
            format!("{near} 4x NDR - {far} ( '{}' - '{}' )\n", names[0], names[1])
        };
        let cables = [
            cable("SW 1 1 0x01", "CA 2 1 0x02", ["s1", "cn1 mlx5_0"]),
            cable("SW 1 2 0x01", "CA 3 1 0x03", ["s1", "cn2 mlx5_0"]),
            cable("SW 1 3 0x01", "SW 4 1 0x04", ["s1", MARKUP]),
        ];
        let graph =
            include_str!("../../graphs/fat-tree.toml").replace("every = \"10s\"", "root = \".\"\nevery = \"1s\"");
        site.cluster
            .write("fat-tree.toml", &graph.replace("/etc/cairn/fabric", site.cluster.write("net", &cables.concat())));
        site.patrols.push(site.cluster.patrol("cn1", &["--allow-read", "."]));
        site
    });
}
