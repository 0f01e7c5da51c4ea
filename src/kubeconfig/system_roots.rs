//! The roots that a client trusts when its kubeconfig names no CA.

use std::{env, path::PathBuf};

use rustls_native_certs::load_certs_from_paths;

use crate::tls::Bundle;

/// Where Go looks on Linux. It reads the first of these files, and every file in the folders.
const FILES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/tls/cacert.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const FOLDERS: &str = "/etc/ssl/certs:/etc/pki/tls/certs";

/// The places are chosen here, because the library skips the folders when `SSL_CERT_FILE` is set.
/// It would then distrust a server that Go trusts.
pub(super) fn load() -> Bundle {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let file = variable("SSL_CERT_FILE")
        .map(PathBuf::from)
        .or_else(|| FILES.into_iter().map(PathBuf::from).find(|path| path.exists()));
    let mut roots = load_certs_from_paths(file.as_deref(), None).certs;
    for folder in env::split_paths(&variable("SSL_CERT_DIR").unwrap_or(FOLDERS.into())) {
        roots.extend(load_certs_from_paths(None, Some(&folder)).certs);
    }
    Bundle::of(roots.iter().map(|root| root.to_vec()))
}
