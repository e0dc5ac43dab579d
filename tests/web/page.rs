//! Chromium, through each view.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use crate::harness::{CAIRN, Cluster};
use crate::site::{Door, MARKUP, Site, has};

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
