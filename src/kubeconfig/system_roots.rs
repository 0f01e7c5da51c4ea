//! The roots that a client trusts when its kubeconfig names no CA.

use std::{env, fs, path::PathBuf};

use rustls_native_certs::load_certs_from_paths;

use super::files::{FileRole, Files};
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

pub(super) fn load(files: &mut Files) -> Bundle {
    if let Some(roots) = &files.system_roots {
        return roots.clone();
    }
    files.named_roots = files.variable("SSL_CERT_FILE").map(PathBuf::from);
    let candidates = match &files.named_roots {
        Some(named) => vec![named.clone()],
        None => FILES.map(PathBuf::from).into(),
    };
    let roots = if files.are_own() { own(&candidates, files) } else { foreign(&candidates, files) };
    files.system_roots.insert(roots).clone()
}

/// The places are chosen here, because the library skips the folders when `SSL_CERT_FILE` is set.
/// It would then distrust a server that Go trusts.
fn own(candidates: &[PathBuf], files: &mut Files) -> Bundle {
    let file = candidates.iter().inspect(|path| files.watch(path)).find(|path| path.is_file());
    let mut roots = load_certs_from_paths(file.map(PathBuf::as_path), None).certs;
    for folder in env::split_paths(&files.variable("SSL_CERT_DIR").unwrap_or(FOLDERS.into())) {
        files.watch(&folder);
        // A system's folder holds hundreds of links. Whatever updates those changes the folder too.
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file())) {
            files.watch(&entry.path());
        }
        roots.extend(load_certs_from_paths(None, Some(&folder)).certs);
    }
    Bundle::of(roots.iter().map(|root| root.to_vec()))
}

/// The library can read only as this process, so another client's roots come from its bundle alone.
fn foreign(candidates: &[PathBuf], files: &Files) -> Bundle {
    let pem = candidates.iter().find_map(|path| files.peek(path, FileRole::Once.limit()).ok());
    pem.and_then(|pem| Bundle::parse(&pem).ok()).unwrap_or_default()
}
