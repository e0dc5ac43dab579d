//! Checks of the credentials in a directory.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use cairn_proto::Time;
use cairn_runtime::trust::{AUTHORITY_FILE, Credential, Flaw, TrustError};

use super::{Findings, Level};

const CHECK: &str = "credential";
const PACKAGED: &str = "/var/lib/cairn";
const DAY: Duration = Duration::from_secs(86_400);
const NOTICE: Duration = Duration::from_secs(30 * 86_400);

pub fn check_expiry(about: &str, expires: Time, findings: &mut Findings) {
    let (now, renew) = (crate::when::now(), "run `cairn credential renew` where authority.pem is");
    let day = expires.floor(DAY).to_string().replace("T00:00:00Z", "");
    let (level, text) = match expires.since(now) {
        Duration::ZERO => (Level::Problem, format!("it expired on {day}; {renew}")),
        left if left < NOTICE => (Level::Warning, format!("it expires on {day}; {renew}")),
        _ => (Level::Ok, "it is valid for more than 30 days".into()),
    };
    findings.add(level, CHECK, about, text);
}

fn check_mode(dir: &Path, name: &str, findings: &mut Findings) {
    if dir.join(name).metadata().is_ok_and(|it| it.mode() & 0o004 != 0) {
        findings.add(Level::Warning, CHECK, name, "other users may read its key; run `chmod o-r` on it");
    }
}

/// Gives those that can be used, with the names of their files.
pub fn check(dir: &Path, findings: &mut Findings) -> Vec<(String, Credential)> {
    let (mut usable, listed) = (Vec::<(String, Credential)>::new(), Credential::files(dir));
    match &listed {
        Ok(paths) if !paths.is_empty() => {}
        Ok(_) if dir != PACKAGED && Path::new(PACKAGED).exists() => {
            findings.add(
                Level::Problem,
                CHECK,
                dir.display(),
                format!("it has none; for systemd's daemons pass --dir {PACKAGED}"),
            );
        }
        Ok(_) => findings.add(Level::Problem, CHECK, dir.display(), "it has none; copy one here, or run `cairn init`"),
        Err(error) => findings.add(Level::Problem, CHECK, dir.display(), error),
    }
    for path in listed.unwrap_or_default() {
        let name = path.file_name().unwrap_or_default().display().to_string();
        check_mode(dir, &name, findings);
        match Credential::load(&path) {
            Ok(credential) => {
                check_expiry(&name, credential.expires(), findings);
                let (role, fitting) = (credential.identity().role, credential.identity().file_name());
                if !name.starts_with(&role.to_string()) || role.is_daemon() && name != fitting {
                    let text = format!("it was issued for `{}`, so its name must be {fitting}", credential.identity());
                    findings.add(Level::Problem, CHECK, &name, text);
                }
                if let Some((other, _)) = usable.first().filter(|first| !first.1.is_kin(&credential)) {
                    findings.add(Level::Problem, CHECK, &name, format!("it and {other} are of two clusters"));
                }
                usable.push((name, credential));
            }
            Err(TrustError::Unusable { flaw: Flaw::Expired(time), .. }) => check_expiry(&name, time, findings),
            Err(TrustError::Unusable { flaw, .. }) => findings.add(Level::Problem, CHECK, &name, format!("it {flaw}")),
            Err(error) => findings.add(Level::Problem, CHECK, &name, error),
        }
    }
    check_mode(dir, AUTHORITY_FILE, findings);
    let (here, daemons) =
        (cairn_runtime::daemon::host_name(), usable.iter().filter(|it| it.1.identity().role.is_daemon()));
    if !daemons.clone().any(|it| it.1.identity().speaks_for(&here)) {
        let text = format!("it is for another host than {here}, so its daemon needs that --name");
        daemons.for_each(|(name, _)| findings.add(Level::Warning, CHECK, name, &text));
    }
    usable
}
