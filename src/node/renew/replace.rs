//! Puts new credentials in the place of the old ones, and keeps a copy of those. All of it blocks.

use std::{
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, symlink},
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    files::{self, File},
    request::Report,
};
use crate::{
    apiserver::renewal::{KUBELET_CONF, KUBELET_PKI},
    base::{text, yaml},
    node::{
        host::STATE,
        progress::{Failure, say},
        startable::is_full,
    },
};

const KEPT: usize = 3;
/// Several times what all of a node's credentials take.
const ROOM: u64 = 256 << 10;

/// The link to the pair that kubelet runs on.
pub(super) fn kubelet_link() -> PathBuf {
    Path::new(KUBELET_PKI).join("kubelet-client-current.pem")
}

/// kubelet names its own files differently. So `scan` can tell that a running kubelet has not loaded
/// this one.
pub(super) fn new_kubelet_pair(now: i64) -> PathBuf {
    Path::new(KUBELET_PKI).join(format!("kubelet-client-renewed-{now}.pem"))
}

/// Whether kubelet got its pair in the last 10 minutes, perhaps from a run that was then killed.
pub(super) fn kubelet_pair_is_new() -> bool {
    let link = kubelet_link();
    let age = link.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
    age.is_some_and(|age| age.as_secs() < 600)
        && fs::read_link(link).is_ok_and(|it| it.to_string_lossy().contains("-renewed-"))
}

/// kubelet's kubeconfig with that link as its pair. `None` if it has that already.
pub(super) fn kubelet_kubeconfig() -> Result<Option<File>, Failure> {
    let (path, link) = (Path::new(KUBELET_CONF), Value::from(kubelet_link().to_string_lossy()));
    let bytes = fs::read(path).map_err(Failure::to("read", path))?;
    let old = yaml::parse(&bytes).map_err(|why| Failure::in_file(path)(why.detail))?.to_json();
    let mut new = old.clone();
    let users = new.get_mut("users").and_then(Value::as_array_mut).into_iter().flatten();
    for user in users.filter_map(|entry| entry.get_mut("user")?.as_object_mut()) {
        for field in ["client-certificate", "client-key"] {
            if user.remove(&format!("{field}-data")).is_some() || user.contains_key(field) {
                user.insert(field.into(), link.clone());
            }
        }
    }
    let text = yaml::write(&new).map_err(Failure::in_file(path))?;
    Ok((new != old).then(|| (path.into(), text.into())))
}

pub(super) fn check_room<'a>(paths: impl Iterator<Item = &'a Path>) -> Result<(), Failure> {
    for path in paths.chain([Path::new(STATE)]) {
        if path.ancestors().find(|it| it.exists()).is_some_and(|it| is_full(it, ROOM)) {
            return Err(Failure(format!("the disk of {} is full: make room", path.display())));
        }
    }
    Ok(())
}

/// Replaces all the files or none.
pub(super) fn replace(
    new: &[File],
    pair: Option<&File>,
    now: i64,
    report: &mut Report,
) -> Result<(), Failure> {
    let read =
        |(path, _): &File| Ok((path.clone(), fs::read(path).map_err(Failure::to("read", path))?));
    let old = new.iter().map(read).collect::<Result<Vec<_>, Failure>>()?;
    let old_pair = pair.and_then(|_| files::read(kubelet_link()));
    let backup = Path::new(STATE).join(format!("backup-{}", text::timestamp(now).replace(':', "")));
    let written = (|| {
        for (path, content) in old.iter().chain(&old_pair) {
            let copy = backup.join(path.strip_prefix("/").unwrap_or(path));
            create(&copy, content).map_err(Failure::to("write", &copy))?;
        }
        if let Some((path, content)) = pair {
            create(path, content).map_err(Failure::to("write", path))?;
        }
        for file in new {
            overwrite(file).map_err(Failure::to("write", &file.0))?;
        }
        let link = kubelet_link();
        pair.map_or(Ok(()), |(path, _)| relink(&link, path)).map_err(Failure::to("replace", &link))
    })();
    let mut note_change =
        || (report.changed, report.backup) = (true, Some(backup.display().to_string()));
    if let Err(failure) = written {
        let changed =
            old.iter().filter(|(path, content)| !fs::read(path).is_ok_and(|it| it == *content));
        if changed.filter(|file| overwrite(file).is_err()).count() > 0 {
            note_change();
            return Err(Failure(format!(
                "{failure}; put the old files back from {}",
                backup.display()
            )));
        }
        let _ = (fs::remove_dir_all(&backup), pair.map(|(path, _)| fs::remove_file(path)));
        return Err(failure);
    }
    note_change();
    say(format_args!("renewed; the old files are in {}", backup.display()));
    if let Err(error) = prune(Path::new(STATE), &backup) {
        say(format_args!("warning: cannot remove the older backups in {STATE}: {error}"));
    }
    Ok(())
}

/// Only root may read it.
fn create(path: &Path, content: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let mut file =
        fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(content)?;
    file.sync_all()
}

/// In place, as a pod that mounts the file alone would never see another. The file is not emptied
/// first, and line ends cover the rest of the old content, so it loads at every step.
fn overwrite((path, content): &File) -> io::Result<()> {
    let file = fs::File::options().write(true).open(path)?;
    let mut padded = content.clone();
    padded.resize(content.len().max(file.metadata()?.len().try_into().unwrap_or(0)), b'\n');
    file.write_all_at(&padded, 0)?;
    file.set_len(content.len() as u64)?;
    file.sync_all()
}

fn relink(link: &Path, target: &Path) -> io::Result<()> {
    let next = link.with_extension("next");
    let _ = fs::remove_file(&next);
    symlink(target, &next)?;
    fs::rename(next, link)
}

/// The newest stays whatever its date, as the clock may have been ahead before.
fn prune(folder: &Path, newest: &Path) -> io::Result<()> {
    let mut older: Vec<_> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect();
    let is_backup =
        |it: &Path| it.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"backup-"));
    older.retain(|path| is_backup(path) && path != newest);
    older.sort();
    older.iter().rev().skip(KEPT - 1).try_for_each(fs::remove_dir_all)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_file_is_overwritten_in_place_whatever_its_length() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("scheduler.conf");
        create(&path, b"medium").unwrap();
        let identity = || fs::metadata(&path).map(|it| (it.ino(), it.mode() & 0o777)).unwrap();
        let inode = identity().0;
        for content in ["a longer one", "short"] {
            overwrite(&(path.clone(), content.into())).unwrap();
            assert_eq!(
                (&*fs::read_to_string(&path).unwrap(), identity()),
                (content, (inode, 0o600))
            );
        }
    }

    #[test]
    fn three_backups_stay_and_the_newest_is_among_them() {
        let folder = tempfile::tempdir().unwrap();
        let names = ["backup-1", "backup-2", "backup-3", "backup-4", "backup-5", "another"];
        let paths = names.map(|name| folder.path().join(name));
        paths.iter().for_each(|path| fs::create_dir(path).unwrap());
        prune(folder.path(), &paths[0]).unwrap();
        assert_eq!(paths.map(|it| it.exists()), [true, false, false, true, true, true]);
    }
}
