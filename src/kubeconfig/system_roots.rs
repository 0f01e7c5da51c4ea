//! The root CAs that a client trusts when its kubeconfig names no CA.

use std::{env, fs, path::PathBuf};

use rustls_native_certs::load_certs_from_paths;

use super::files::{FileRole, Files};
use crate::tls::Bundle;

/// Where Go looks for root CAs on Linux. It reads the first of these files that exists, and every
/// file in `FOLDERS`.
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

/// Loads this process's root CAs. We choose the paths ourselves, because rustls-native-certs skips
/// the directories when `SSL_CERT_FILE` is set, and would then distrust a server that Go trusts.
fn own(candidates: &[PathBuf], files: &mut Files) -> Bundle {
    let file = candidates.iter().inspect(|path| files.watch(path)).find(|path| path.is_file());
    let mut roots = load_certs_from_paths(file.map(PathBuf::as_path), None).certs;
    for folder in env::split_paths(&files.variable("SSL_CERT_DIR").unwrap_or(FOLDERS.into())) {
        files.watch(&folder);
        // Do not watch the hundreds of symbolic links in such a directory. Replacing a link changes
        // the directory's own ctime too.
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file())) {
            files.watch(&entry.path());
        }
        roots.extend(load_certs_from_paths(None, Some(&folder)).certs);
    }
    Bundle::of(roots.iter().map(|root| root.to_vec()))
}

/// Loads another process's root CAs from its bundle file only. rustls-native-certs cannot read
/// directories as another process sees them.
fn foreign(candidates: &[PathBuf], files: &Files) -> Bundle {
    let pem = candidates.iter().find_map(|path| files.peek(path, FileRole::Once.limit()).ok());
    pem.and_then(|pem| Bundle::parse(&pem).ok()).unwrap_or_default()
}
