//! Collects edits to the node's files in memory, and then writes all of them or none. It blocks.
//!
//! Files are overwritten in place. That keeps their owner, mode, attributes and links, and a pod
//! that mounts a single file would never see a new one.

use std::{
    collections::BTreeMap,
    fs::{self, File, FileTimes, Metadata},
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::{
    base::file::{self, Unreadable},
    node::host::{
        backups::{self, STATE},
        pem_file::{self, FILE_LIMIT, Place},
        progress::{Failure, say},
    },
    process::table::START_UP,
};

#[derive(Default)]
pub(super) struct Edits {
    files: Vec<EditedFile>,
    /// The block that now stands in each place that was edited.
    blocks: BTreeMap<Place, String>,
}

struct EditedFile {
    path: PathBuf,
    /// `None` if the file has yet to be created.
    old: Option<Original>,
    new: Vec<u8>,
}

struct Original {
    /// It stays open, so that nobody can swap a link between the read and the write.
    file: File,
    metadata: Metadata,
    content: Vec<u8>,
}

/// One renewal has one backup, so that `--undo` restores all of it, and no good backup is pushed out.
pub(super) enum BackupDestination<'a> {
    New {
        now: i64,
    },
    /// The folder of the renewal that these edits complete.
    Existing(&'a Path),
}

/// A failed write, and the backup if some old files could not be put back.
pub(super) struct WriteFailure {
    pub(super) failure: Failure,
    pub(super) backup: Option<PathBuf>,
}

fn changed_meanwhile(path: &Path) -> Failure {
    Failure::in_file(path)("another program has changed it meanwhile, so run renew again")
}

impl Edits {
    /// The content that this file will have.
    pub(super) fn content(&self, path: &Path) -> Result<Vec<u8>, Failure> {
        match self.files.iter().find(|edited| edited.is_at(path)) {
            Some(edited) => Ok(edited.new.clone()),
            None => Ok(file::read(path, FILE_LIMIT).map_err(Failure::to("read", path))?.to_vec()),
        }
    }

    /// The text of the block that will be in this place.
    pub(super) fn block(&self, place: &Place) -> Result<String, Failure> {
        if let Some(block) = self.blocks.get(place) {
            return Ok(block.clone());
        }
        let content = self.content(&place.file)?;
        let found = place.block.and_then(|block| pem_file::find(&content, block));
        found.ok_or_else(|| changed_meanwhile(&place.file))
    }

    pub(super) fn put(&mut self, place: &Place, block: &str) -> Result<(), Failure> {
        let edited = self.open(&place.file)?;
        match place.block {
            Some(old) => {
                let original = edited.old.as_ref().map_or(&[][..], |old| &old.content);
                pem_file::find(original, old).ok_or_else(|| changed_meanwhile(&place.file))?;
                edited.new = pem_file::replace(&edited.new, old, block);
            }
            None => {
                edited.new.truncate(edited.new.trim_ascii_end().len());
                edited.new.extend((!edited.new.is_empty()).then_some(b'\n'));
                edited.new.extend(block.bytes().chain([b'\n']));
            }
        }
        self.blocks.insert(place.clone(), block.into());
        Ok(())
    }

    pub(super) fn edit(
        &mut self,
        path: &Path,
        edit: impl FnOnce(&[u8]) -> Vec<u8>,
    ) -> Result<(), Failure> {
        let edited = self.open(path)?;
        edited.new = edit(&edited.new);
        Ok(())
    }

    fn open(&mut self, path: &Path) -> Result<&mut EditedFile, Failure> {
        let index = match self.files.iter().position(|edited| edited.is_at(path)) {
            Some(index) => index,
            None => {
                self.files.push(EditedFile::open(path).map_err(Failure::to("open", path))?);
                self.files.len() - 1
            }
        };
        self.files.get_mut(index).ok_or_else(|| changed_meanwhile(path))
    }

    /// Backs the files up, writes them, and returns the backup's folder. `check` then gets to read
    /// them back. If a write or that check fails, the old files return with their dates.
    pub(super) fn write(
        mut self,
        destination: &BackupDestination<'_>,
        check: impl FnOnce(&Self) -> Result<(), Failure>,
    ) -> Result<PathBuf, WriteFailure> {
        self.files.retain(|edited| edited.old_content() != Some(&edited.new));
        let backup =
            self.back_up(destination).map_err(|failure| WriteFailure { failure, backup: None })?;
        let mut touched = 0;
        let written = self.files.iter().try_for_each(|edited| {
            touched += 1;
            edited.write().map_err(Failure::to("write", &edited.path))
        });
        let Err(failure) = written.and_then(|()| check(&Self::default())) else {
            if let Err(error) = backups::prune(STATE.as_ref()) {
                say(format_args!("warning: cannot remove older backups in {STATE}: {error}"));
            }
            return Ok(backup);
        };
        let unrestored = self.files.iter().take(touched).filter(|edited| edited.restore().is_err());
        if unrestored.count() > 0 {
            let failure = Failure(format!(
                "{failure}. Not all old files could be put back, but they are in {}",
                backup.display()
            ));
            return Err(WriteFailure { failure, backup: Some(backup) });
        }
        if matches!(destination, BackupDestination::New { .. }) {
            let _ = fs::remove_dir_all(&backup);
        }
        Err(WriteFailure { failure, backup: None })
    }

    fn back_up(&self, destination: &BackupDestination<'_>) -> Result<PathBuf, Failure> {
        let mut old_files = Vec::new();
        for edited in &self.files {
            let on_disk = file::read(&edited.path, FILE_LIMIT).ok();
            if on_disk.as_deref() != edited.old_content() {
                return Err(changed_meanwhile(&edited.path));
            }
            old_files.extend(edited.old_content().map(|content| (&*edited.path, &content[..])));
        }
        let backup = match *destination {
            BackupDestination::New { now } => backups::write(STATE.as_ref(), &old_files, now),
            BackupDestination::Existing(folder) => {
                backups::add(folder, &old_files).map(|()| folder.into())
            }
        };
        backup.map_err(Failure::to("write a backup in", STATE.as_ref()))
    }
}

impl EditedFile {
    fn open(path: &Path) -> Result<Self, Unreadable> {
        // This refuses anything but a regular file of a sensible size.
        match file::read(path, FILE_LIMIT) {
            Err(Unreadable::Missing) => {
                return Ok(Self { path: path.into(), old: None, new: Vec::new() });
            }
            read => read?,
        };
        let file = File::options().read(true).write(true).open(path)?;
        let mut content = Vec::new();
        (&file).take(FILE_LIMIT).read_to_end(&mut content)?;
        let new = content.clone();
        let old = Original { metadata: file.metadata()?, file, content };
        Ok(Self { path: path.into(), old: Some(old), new })
    }

    fn is_at(&self, path: &Path) -> bool {
        let id = |metadata: &Metadata| (metadata.dev(), metadata.ino());
        let both = self.old.as_ref().zip(fs::metadata(path).ok());
        self.path == path || both.is_some_and(|(old, other)| id(&old.metadata) == id(&other))
    }

    fn old_content(&self) -> Option<&Vec<u8>> {
        Some(&self.old.as_ref()?.content)
    }

    fn write(&self) -> io::Result<()> {
        if let Some(old) = &self.old {
            return overwrite(&old.file, &self.new);
        }
        // A missing file may be the target of a link, as kubelet's pair is.
        let path = self.link_target();
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        let folder = fs::metadata(path.parent().unwrap_or(&path))?;
        fchown(&file, Some(folder.uid()), Some(folder.gid()))?;
        overwrite(&file, &self.new)
    }

    fn restore(&self) -> io::Result<()> {
        let Some(Original { file, metadata, content }) = &self.old else {
            let path = self.link_target();
            return if path.exists() { fs::remove_file(path) } else { Ok(()) };
        };
        if !file::read(&self.path, FILE_LIMIT).is_ok_and(|on_disk| *on_disk == *content) {
            overwrite(file, content)?;
        }
        // With a new date, the file would make every program that has loaded it look stale.
        file.set_times(FileTimes::new().set_modified(metadata.modified()?))
    }

    fn link_target(&self) -> PathBuf {
        fs::read_link(&self.path)
            .map_or(self.path.clone(), |target| self.path.with_file_name(target))
    }
}

/// The file is not emptied first, and line breaks cover the rest of longer old content. So it loads
/// at every step.
fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    let mut padded = content.to_vec();
    padded.resize(content.len().max(file.metadata()?.len().try_into().unwrap_or(0)), b'\n');
    file.write_all_at(&padded, 0)?;
    file.set_len(content.len() as u64)?;
    // A change within `START_UP` of a program's start counts as loaded. Dating the file ahead by
    // that much makes every program that is already running count as stale, however young it is.
    file.set_modified(SystemTime::now() + START_UP)?;
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use std::{
        process::{Command, Stdio},
        thread,
        time::Duration,
    };

    use super::*;
    use crate::process::Process;

    #[test]
    fn only_a_program_that_started_before_the_write_counts_as_older_than_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let files = ["existing", "missing"].map(|name| folder.path().join(name));
        fs::write(&files[0], "old").unwrap();
        let mut edits = Edits::default();
        files.iter().for_each(|file| edits.edit(file, |_| b"new".into()).unwrap());
        // It exits when its input is closed.
        let start = || Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();

        let before = start();
        edits.files.iter().for_each(|edited| edited.write().unwrap());
        // The kernel gives start times in steps of 10 ms.
        thread::sleep(Duration::from_millis(20));
        let after = start();

        for (mut program, is_older) in [(before, true), (after, false)] {
            let process = Process::running(program.id()).unwrap().unwrap();
            assert_eq!(files.each_ref().map(|file| process.predates(file)), [is_older; 2]);
            program.wait().unwrap();
        }
    }
}
