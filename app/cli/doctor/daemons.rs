//! Checks of the way to the ranger, and of what the daemons say about themselves.

use cairn_runtime::client::checkup::{self, Checkup};
use cairn_runtime::client::{Client, HostState};
use cairn_runtime::transport::{SOCKET_BUFFER, TransportError, explain_silence};
use cairn_runtime::trust::{Credential, Role};

use super::{Findings, Level, files};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// From here on, samples no longer line up between hosts. From the second, windows close without them.
const SKEWS: [f64; 2] = [0.1, 1.0];
/// The authority's directory may have a credential for every host.
const MOST_OTHERS: usize = 8;
const TOO_OLD: &str = "its release is too old to be examined; upgrade it";
const THERE: &str = "run `cairn doctor` there";

/// `other` is whose clock and release it is compared with.
fn judge(checkup: &Checkup, (other, version): (&str, &str), findings: &mut Findings) {
    let Checkup { host, clock_ahead, .. } = checkup;
    let (seconds, way) = (clock_ahead.abs(), if *clock_ahead > 0.0 { "ahead of" } else { "behind" });
    let wrong = format!("its clock is at least {:.1} s {way} {other}'s; check NTP", (10.0 * seconds).floor() / 10.0);
    match SKEWS.iter().filter(|&&skew| seconds >= skew).count() {
        0 => findings.add(Level::Ok, "clock", host, format!("no skew against {other} is seen")),
        1 => findings.add(Level::Warning, "clock", host, wrong),
        _ => findings.add(Level::Problem, "clock", host, wrong),
    }
    let (level, versus) = match checkup.version == version {
        true => (Level::Ok, String::new()),
        false => (Level::Warning, format!(", and {other} {version}; a graph may use only what both have")),
    };
    findings.add(level, "version", host, format!("it runs Cairn {}{versus}", checkup.version));
    match checkup.receive_buffer {
        Some(bytes) if bytes < SOCKET_BUFFER as u64 / 2 => {
            let cure = format!("sysctl -w net.core.rmem_max={SOCKET_BUFFER} net.core.wmem_max={SOCKET_BUFFER}");
            let text = format!(
                "its socket holds only {} KiB, so bursts are sent twice; run `{cure}` and restart it",
                bytes >> 10
            );
            findings.add(Level::Warning, "buffer", host, text);
        }
        Some(bytes) => findings.add(Level::Ok, "buffer", host, format!("its socket holds {} KiB", bytes >> 10)),
        None => {}
    }
    if checkup.adrift {
        findings.add(Level::Problem, "network", host, format!("this relay cannot reach the ranger; {THERE}"));
    }
    checkup.expires.parse().into_iter().for_each(|expires| files::check_expiry(host, expires, findings));
}

/// Dials each address with a credential of each role, and some more. Gives whether the ranger can be asked about all hosts.
pub fn visit(
    addresses: &[String],
    credentials: &[(String, Credential)],
    findings: &mut Findings,
) -> anyhow::Result<bool> {
    let here = cairn_runtime::daemon::host_name();
    let of_role = |role: Role| {
        let all = || credentials.iter().filter(|it| it.1.identity().role == role);
        let named = |name: Option<&str>| all().find(|it| it.1.identity().name.as_deref() == name);
        named(Some(&here)).filter(|_| role.is_daemon()).or(named(None)).or(all().next())
    };
    let mut chosen =
        Vec::from_iter([Role::Admin, Role::Viewer, Role::Patrol, Role::Relay].into_iter().filter_map(of_role));
    let others = Vec::from_iter(credentials.iter().filter(|it| chosen.iter().all(|own| own.0 != it.0)));
    chosen.extend(others.into_iter().take(MOST_OTHERS));
    let mut can_ask = false;
    for address in addresses {
        let mut is_judged = false;
        for (at, (file, credential)) in chosen.iter().enumerate() {
            match checkup::visit(credential, address)? {
                Ok(_) if is_judged => {}
                Ok((peer, checkup)) => {
                    findings.add(Level::Ok, "network", address, format!("the {peer} answers"));
                    match &checkup {
                        Some(checkup) => judge(checkup, ("this host", VERSION), findings),
                        None => findings.add(Level::Warning, "version", address, TOO_OLD),
                    }
                    can_ask |= at == 0
                        && !credential.identity().role.is_daemon()
                        && peer.role == Role::Ranger
                        && checkup.is_some();
                    is_judged = true;
                }
                Err(
                    error @ (TransportError::OtherCluster(_) | TransportError::Expired(_) | TransportError::Revoked(_)),
                ) => {
                    findings.add(Level::Problem, "credential", file, error);
                }
                Err(error) => {
                    let (check, text) = match error {
                        TransportError::NoAnswer(_) => ("network", explain_silence(address)),
                        TransportError::Version(_) => ("version", error.to_string()),
                        TransportError::PeerExpired(_) => ("credential", error.to_string()),
                        _ => ("network", error.to_string()),
                    };
                    findings.add(Level::Problem, check, address, text);
                    break;
                }
            }
        }
    }
    Ok(can_ask)
}

pub fn examine(client: &Client, findings: &mut Findings) -> anyhow::Result<Vec<Checkup>> {
    let (status, checkups) = (client.status()?, client.examine()?);
    let ranger = checkups.iter().find(|it| it.host == "ranger").map_or(VERSION, |it| &it.version);
    for host in &status.hosts {
        match (host.state, checkups.binary_search_by(|it| it.host.cmp(&host.host))) {
            (_, Ok(at)) => {
                // `visit` has judged the ranger.
                if host.host != "ranger" {
                    judge(&checkups[at], ("the ranger", ranger), findings);
                }
                for route in &checkups[at].stuck {
                    let text = format!("it has no link for `{route}`; its relay is down, or UDP to that is blocked");
                    findings.add(Level::Problem, "network", &host.host, text);
                }
            }
            (HostState::Up, _) => findings.add(Level::Warning, "version", &host.host, TOO_OLD),
            (HostState::Stopped, _) => findings.add(Level::Warning, "network", &host.host, "its patrol was stopped"),
            _ => findings.add(Level::Problem, "network", &host.host, format!("it does not answer; {THERE}")),
        }
        host.trouble.iter().for_each(|trouble| findings.add(Level::Problem, "graph", &host.host, trouble));
    }
    if !status.absent.is_empty() {
        findings.add(
            Level::Warning,
            "network",
            &status.absent,
            format!("it is in the graph, and has never joined; {THERE}"),
        );
    }
    Ok(checkups)
}
