//! Finds and starts other projects' servers. `tests/run --prepare` unpacks them under `target/servers`.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::harness::{Process, until};

/// Where a server's program is. If it is nowhere, this says that the test is skipped.
pub fn program(name: &str) -> Option<PathBuf> {
    let unpacked = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/servers/usr");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let dirs = [unpacked.join("bin"), unpacked.join("sbin")].into_iter().chain(std::env::split_paths(&path));
    let found = dirs.map(|dir| dir.join(name)).find(|path| path.is_file());
    if found.is_none() {
        println!("skipped: `{name}` is not installed; `tests/run --prepare` fetches it");
    }
    found
}

/// A free port on 127.0.0.1. It is below those that the kernel hands out, so it stays free while a server is down.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 100) as u16 * 200;
    let mut ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Starts a server in `dir`, and waits until it listens on `port`. `args` must keep every listener on loopback.
pub fn start(program: &Path, dir: &Path, port: u16, args: &[&str]) -> Process {
    let server = Process::start(Command::new(program).args(args).current_dir(dir).env_clear().env("HOME", dir));
    until(&format!("{} listens", program.display()), || TcpStream::connect(("127.0.0.1", port)).ok());
    server
}

/// Writes `ca.pem`, and `server.pem`, `server.key`, `client.pem` and `client.key`, which it has signed for 127.0.0.1.
pub fn certificates(dir: &Path) {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    std::fs::write(dir.join("ca.pem"), authority.pem()).unwrap();
    for name in ["server", "client"] {
        let (key, params) = (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".into()]).unwrap());
        std::fs::write(dir.join(format!("{name}.pem")), params.signed_by(&key, &authority).unwrap().pem()).unwrap();
        std::fs::write(dir.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
}
