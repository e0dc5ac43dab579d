//! The certificates and key of a client or a server.

use std::path::Path;
use std::sync::Arc;

use cairn_proto::text::printable;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::Keys;
use crate::sinks::secret::read_file;

fn show(path: &Path) -> String {
    printable(&path.to_string_lossy()).into()
}

/// The certificates in a PEM file. No error quotes the file, which may hold a key.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_file(path)?).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| format!("{} holds no PEM certificate", show(path)))
}

/// The authorities in `ca_file`, or else the system's.
pub fn roots(ca_file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>, String> {
    let roots = ca_file.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?;
    match (RootCertStore::empty().add_parsable_certificates(roots.iter().cloned()), ca_file) {
        ((0, _), Some(path)) => Err(format!("{} holds no valid certificate", show(path))),
        ((0, _), None) => Err("this host has no certificates of authorities; install them, or set `ca_file`".into()),
        _ => Ok(roots),
    }
}

/// The server's side, from a chain and its key.
pub fn acceptor(cert_file: &Path, key_file: &Path) -> Result<TlsAcceptor, String> {
    let [cert_name, key_name] = [cert_file, key_file].map(Path::display);
    let key = PrivateKeyDer::from_pem_slice(&read_file(key_file)?);
    let key = key.map_err(|_| format!("{key_name} holds no unencrypted PEM key"))?;
    let chain = certificates(cert_file)?;
    // The warning is that ring has no post-quantum key exchange.
    #[allow(deprecated)]
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| format!("cannot use {key_name} with {cert_name}: {error}"))?;
    Ok(Arc::new(config).into())
}

pub(super) fn config(keys: &Keys) -> Result<TlsConfig, String> {
    // The warning is that ring has no post-quantum key exchange.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let convert = |all: &[CertificateDer]| -> Vec<_> {
        all.iter().map(|certificate| Certificate::from_der(certificate).to_owned()).collect()
    };
    let mut config =
        TlsConfig::builder().root_certs(RootCerts::new_with_certs(&convert(&roots(keys.ca_file.as_deref())?)));
    if let (Some(cert_file), Some(key_file)) = (&keys.cert_file, &keys.key_file) {
        let (chain, pem) = (certificates(cert_file)?, read_file(key_file)?);
        let (Ok(der), Ok(key)) = (PrivateKeyDer::from_pem_slice(&pem), PrivateKey::from_pem(&pem)) else {
            return Err(format!("{} holds no unencrypted PEM key", show(key_file)));
        };
        // ureq would panic on a pair that does not fit.
        CertifiedKey::from_der(chain.clone(), der, &provider)
            .map_err(|error| format!("cannot use {} with {}: {error}", show(key_file), show(cert_file)))?;
        config = config.client_cert(Some(ClientCert::new_with_certs(&convert(&chain), key)));
    }
    Ok(config.unversioned_rustls_crypto_provider(provider).build())
}
