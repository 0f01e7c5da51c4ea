//! The copies that `renew` keeps of the files that it replaces. All calls here block.
//!
//! This is a stored format, so every later release must read it. A backup is a folder named
//! `backup-TIME`, which has each file at its full path, such as `etc/kubernetes/admin.conf`.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::pem_file::{FILE_LIMIT, Pem};
use crate::{
    base::{file, path, text},
    kubeconfig::stored::{Material, StoredConfig},
    tls::Certificate,
};

/// Only root may enter this folder.
pub(crate) const STATE: &str = "/var/lib/kube-authprobe";
const PREFIX: &str = "backup-";
/// A backup has this name until it is complete, so that a killed run leaves no partial one.
const INCOMPLETE: &str = "incomplete-backup";
const KEPT: usize = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Backup {
    pub(crate) folder: PathBuf,
    /// When it was made, in seconds since 1970.
    pub(crate) time: i64,
    /// By the path that each file has on the node.
    pub(crate) files: BTreeMap<PathBuf, OldFile>,
}

/// What a program had loaded if it read this file before it was replaced.
#[derive(Clone, Debug, Default)]
pub(crate) struct OldFile {
    /// When the certificate or the CA bundle in it expires, whichever is first.
    pub(crate) expires: Option<i64>,
    /// A kubeconfig's server.
    pub(crate) server: Option<String>,
    pub(crate) authorities: Vec<Arc<Certificate>>,
}

impl Backup {
    /// Where this backup has its copy of a file.
    pub(crate) fn path_of(&self, file: &Path) -> PathBuf {
        inside(&self.folder, file)
    }

    pub(crate) fn read(&self, file: &Path) -> Option<Pem> {
        let copy = self.path_of(file);
        Some(Pem::all_in(&copy, &file::read(&copy, FILE_LIMIT).ok()?))
    }
}

impl OldFile {
    fn parse(content: &[u8], path: &Path) -> Self {
        let kubeconfig = StoredConfig::parse(content, path).ok();
        let text = kubeconfig.as_ref().map_or_else(|| content.into(), embedded_in_current_context);
        let pem = Pem { file: path.into(), text: Ok(text) };
        let (authorities, leaves): (Vec<_>, Vec<_>) =
            pem.certificates().map(|stored| stored.certificate).partition(|found| found.is_ca());
        let bundle_expires = authorities.iter().map(|ca| ca.not_after).max();
        Self {
            expires: leaves.iter().map(|leaf| leaf.not_after).chain(bundle_expires).min(),
            server: kubeconfig.as_ref().and_then(StoredConfig::server).map(Into::into),
            authorities,
        }
    }
}

fn embedded_in_current_context(kubeconfig: &StoredConfig) -> Vec<u8> {
    let client = kubeconfig.pairs().find(|pair| pair.is_selected).map(|pair| pair.certificate);
    let fields = client.into_iter().chain(kubeconfig.selected_authority());
    let embedded = fields.filter_map(|field| match field {
        Material::Embedded(text) => Some(text),
        Material::File(_) => None,
    });
    embedded.collect::<Vec<_>>().join(&b'\n')
}

/// Returns the backups in `state`, the oldest first.
pub(crate) fn list(state: &Path) -> Vec<Backup> {
    let read = |folder: PathBuf| {
        let time = text::unix(folder.metadata().ok()?.modified().ok()?);
        let parse = |copy: PathBuf| {
            let path = Path::new("/").join(copy.strip_prefix(&folder).ok()?);
            let old = OldFile::parse(&file::read(&copy, FILE_LIMIT).ok()?, &path);
            Some((path, old))
        };
        let files = files_under(&folder).into_iter().filter_map(parse).collect();
        Some(Backup { folder, time, files })
    };
    folders(state).into_iter().filter_map(read).collect()
}

/// Makes a backup of these files with these contents, and returns its folder.
pub(crate) fn write(state: &Path, files: &[(&Path, &[u8])], now: i64) -> io::Result<PathBuf> {
    let incomplete = state.join(INCOMPLETE);
    let _ = fs::remove_dir_all(&incomplete);
    let folder = state.join(next_name(state, now));
    let write_all = || {
        create_folder(&incomplete)?;
        for (path, content) in files {
            create_file(&inside(&incomplete, path), content)?;
        }
        fs::rename(&incomplete, &folder)?;
        File::open(state)?.sync_all()
    };
    write_all().inspect_err(|_| {
        let _ = (fs::remove_dir_all(&incomplete), fs::remove_dir_all(&folder));
    })?;
    Ok(folder)
}

/// Adds these files to an existing backup. A file that is in it already keeps its older content.
pub(crate) fn add(folder: &Path, files: &[(&Path, &[u8])]) -> io::Result<()> {
    let made = folder.metadata()?.modified()?;
    let incomplete = folder.with_file_name(INCOMPLETE);
    for (path, content) in files.iter().filter(|(path, _)| !inside(folder, path).exists()) {
        let _ = fs::remove_dir_all(&incomplete);
        let copy = inside(folder, path);
        create_file(&inside(&incomplete, path), content)?;
        create_folder(copy.parent().unwrap_or(folder))?;
        fs::rename(inside(&incomplete, path), copy)?;
    }
    let _ = fs::remove_dir_all(&incomplete);
    File::open(folder)?.set_modified(made)
}

/// Removes all but the last three.
pub(crate) fn prune(state: &Path) -> io::Result<()> {
    folders(state).iter().rev().skip(KEPT).try_for_each(fs::remove_dir_all)
}

/// The name sorts after all others, even if an earlier backup was made while the clock was ahead.
fn next_name(state: &Path, now: i64) -> String {
    let by_time = format!("{PREFIX}{}", text::timestamp(now).replace(':', ""));
    let latest = folders(state).pop().and_then(|last| Some(last.file_name()?.to_str()?.to_owned()));
    match latest {
        Some(latest) if latest >= by_time => {
            let (time, count) = latest.split_once('+').unwrap_or((&latest, "0"));
            format!("{time}+{:06}", count.parse::<u32>().unwrap_or(0) + 1)
        }
        _ => by_time,
    }
}

fn folders(state: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(state).into_iter().flatten().flatten();
    let backups = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    let mut folders: Vec<_> = backups.map(|entry| entry.path()).collect();
    folders.sort();
    folders
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let files = entries.flat_map(|entry| match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
        true => files_under(&entry.path()),
        false => vec![entry.path()],
    });
    files.collect()
}

fn inside(folder: &Path, file: &Path) -> PathBuf {
    let file = path::clean(file);
    folder.join(file.strip_prefix("/").unwrap_or(&file))
}

fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn create_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(content)?;
    file.sync_all()?;
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_three_stay_in_order_even_if_the_clock_goes_back() {
        let state = tempfile::tempdir().unwrap();
        fs::create_dir(state.path().join("another")).unwrap();
        for (content, now) in [("1", 100), ("2", 9000), ("3", 200), ("4", 200), ("5", 9001)] {
            write(state.path(), &[(Path::new("/etc/a"), content.as_bytes())], now).unwrap();
            prune(state.path()).unwrap();
        }
        let content = |backup: &Backup| fs::read_to_string(backup.path_of(Path::new("/etc/a")));
        let kept: Vec<_> = list(state.path()).iter().flat_map(content).collect();
        assert_eq!(kept, ["3", "4", "5"]);
        assert!(state.path().join("another").exists());
    }
}
