//! The manual's commands, which `manual.sh` runs page by page, and its links.

use std::path::Path;
use std::process::Command;

use crate::harness::{CAIRN, has};
use crate::{ROOT, output};

fn pages() -> Vec<String> {
    let names = Path::new(ROOT).join("docs").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let docs = names.map(|name| format!("docs/{}", name.display())).filter(|name| name.ends_with(".md"));
    docs.chain(["README.md".into()]).collect()
}

fn text(page: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(page)).unwrap()
}

fn isolated() -> Command {
    let mut command = Command::new("unshare");
    command.args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]).current_dir(ROOT);
    command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin");
    command
}

#[test]
fn the_commands_of_every_page_run() {
    if !isolated().args(["ip", "link", "set", "lo", "up"]).output().is_ok_and(|it| it.status.success()) {
        return println!("skipped: the manual's commands need `ip` and root, for namespaces of their own");
    } else if !["socat", "curl", "mpirun", "make"].into_iter().all(has) {
        return;
    }
    let pages = std::sync::Mutex::new(pages().into_iter().filter(|page| text(page).contains("```sh\n")));
    let work = || {
        while let Some(page) = { pages.lock().unwrap().next() } {
            output(isolated().args(["tests/site/manual.sh", CAIRN, &page]));
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(work)));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |line: &str| {
        let title = line.strip_prefix('#')?.trim_start_matches(['#', ' ']).to_lowercase();
        Some(title.replace(|it: char| !it.is_alphanumeric() && !" -_".contains(it), "").replace(' ', "-"))
    };
    let mut links = 0;
    for page in pages() {
        for link in
            text(&page).split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|it| !it.contains(':'))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone().into() } else { Path::new(&page).with_file_name(file) };
            assert!(Path::new(ROOT).join(&target).exists(), "{page}: {link}");
            assert!(
                heading.is_empty() || text(&target).lines().filter_map(anchor).any(|it| it == heading),
                "{page}: {link}"
            );
            links += 1;
        }
    }
    assert!(links > 100);
}
