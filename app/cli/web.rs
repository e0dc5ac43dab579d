//! The flags for the web page, which `cairn run`, `cairn ranger` and `cairn fabric view` share.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::{Context, Result};
use cairn_core::Registry;
use cairn_runtime::client::Inside;
use cairn_runtime::sinks::http::tls;
use cairn_runtime::transport::parse_listen;
use tokio_rustls::TlsAcceptor;

use crate::{live, web};

const DEFAULT_PORT: u16 = 7464;

#[derive(clap::Args)]
#[command(next_help_heading = "The web page")]
pub struct Web {
    /// Serve it at this TCP address. A port alone means loopback [default: 7464, or a free port if that is taken; none
    /// for `cairn run GRAPH`]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    web: Option<SocketAddr>,
    /// Serve none
    #[arg(long, conflicts_with_all = ["web", "web_cert"])]
    no_web: bool,
    /// Serve it over TLS, with the certificate and its chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "web_key")]
    web_cert: Option<PathBuf>,
    /// The certificate's key
    #[arg(long, value_name = "FILE", requires = "web_cert")]
    web_key: Option<PathBuf>,
}

fn address(text: &str) -> Result<SocketAddr> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let has_port = text.rsplit_once(':').is_some_and(|(host, _)| !host.contains(':') || host.ends_with(']'));
    let mut address = parse_listen(text)?;
    address.set_port(if has_port { address.port() } else { DEFAULT_PORT });
    Ok(address)
}

impl Web {
    /// Takes the port, and gives what the daemon is to tell when it runs.
    pub fn start(&self, by_default: bool, registry: &Registry) -> Result<Option<mpsc::Sender<Inside>>> {
        let start =
            |(listener, tls)| web::start(listener, tls, registry.clone(), |address| _ = live::PAGE.set(address));
        self.listen(by_default)?.map(start).transpose()
    }

    /// With no flag it takes a port only `by_default`.
    pub fn listen(&self, by_default: bool) -> Result<Option<(TcpListener, Option<TlsAcceptor>)>> {
        if self.no_web || !by_default && self.web.is_none() && self.web_cert.is_none() {
            return Ok(None);
        }
        let tls = self.web_cert.as_ref().zip(self.web_key.as_ref()).map(|(cert, key)| tls::acceptor(cert, key));
        let tls = tls.transpose().map_err(anyhow::Error::msg)?;
        let listener = match self.web {
            Some(address) => {
                TcpListener::bind(address).with_context(|| format!("cannot serve the web page at {address}"))?
            }
            None => TcpListener::bind(&[DEFAULT_PORT, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))[..])
                .context("cannot serve the web page on loopback; pass --web or --no-web")?,
        };
        Ok(Some((listener, tls)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_alone_is_on_loopback_and_a_host_alone_has_the_pages_port() {
        for (text, meant) in [
            ("8080", "127.0.0.1:8080"),
            (":0", "127.0.0.1:0"),
            ("0.0.0.0", "0.0.0.0:7464"),
            ("::1", "[::1]:7464"),
            ("[::1]:81", "[::1]:81"),
            ("127.0.0.2:7462", "127.0.0.2:7462"),
        ] {
            assert_eq!(address(text).unwrap().to_string(), meant);
        }
    }
}
