//! Manages an HDF5 file's path. A new file is written under a temporary name beside the final one, and is
//! renamed at its first commit. A part of a set has its final name from the start, since only the main file
//! leads readers to it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempPath;

use super::set::folder;
use crate::error::{Error, Result};
use crate::storage::guard::OutputGuard;
use crate::storage::lock::Lock;
use crate::storage::posix::sync_directory;
use crate::storage::target::{Paths, beside, exists, follow_links, remove_leftover};
use crate::storage::{FileOptions, Mode, fresh, inheritance, stripes, target};

pub(crate) struct OutputFile {
    /// The temporary path of a new file, until the file is renamed to `target`.
    temporary: Option<PathBuf>,
    /// The path of the file in which the sub-chunks of large chunks wait, if there are any.
    sub_chunks: PathBuf,
    target: PathBuf,
    may_replace: bool,
    is_part: bool,
    /// The folder of the set that the new file replaces, if it replaces one.
    old_folder: Option<String>,
    /// Whether this job has left a note of folders beside the output. See [`folder`].
    has_note: bool,
    /// Whether the file is new, and another file had its name when the job started.
    pub replaces: bool,
    /// The guard on the file that this job writes, once the file is open.
    guard: Option<OutputGuard>,
    pub lock: Arc<Lock>,
}

/// Returns where the file will be: at `path`, or at the target of its links. Fails if `mode` forbids writing
/// there.
pub(crate) fn check_target(path: &Path, mode: Mode) -> Result<PathBuf> {
    let target = follow_links(path)?;
    let directory = target.parent().unwrap_or(&target);
    match fresh::metadata(&target) {
        Ok(found) if !found.is_file() => {
            Err(Error::invalid("this is a directory or a device; give the path of a file"))
        }
        Ok(_) if mode == Mode::Create && !stripes::is_placeholder(&target) => Err(exists()),
        Ok(found) => target::check_writable(&target, &found).map(|()| target),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io("use this path", error)),
        Err(_) if directory.is_dir() && !path.as_os_str().as_encoded_bytes().ends_with(b"/") => Ok(target),
        Err(_) => Err(Error::io("create the file", "its directory does not exist; create that first")),
    }
}

impl OutputFile {
    /// Locks the path for this job, and removes any unfinished file that a dead job has left.
    pub fn claim(path: &Path, mode: Mode) -> Result<Self> {
        let (target, lock) = target::lock(path, mode, check_target)?;
        check_target(path, mode)?;
        let is_placeholder = stripes::is_placeholder(&target);
        let replaces = mode == Mode::Overwrite && !is_placeholder && target.exists();
        let mut old_folder = None;
        if replaces && let Ok(old) = fresh::open(&target) {
            OutputGuard::of_file(&target, &old)?;
            old_folder = folder::owned_by(&target, &old);
        }
        let partial = beside(&target, "partial");
        folder::remove_unused(&target, || !fresh::exists(&partial));
        let _ = remove_leftover(&partial);
        let mut output = Self::at(target, lock, false);
        let _ = remove_leftover(&output.sub_chunks);
        output.may_replace = mode == Mode::Overwrite || is_placeholder;
        output.replaces = replaces;
        output.old_folder = old_folder;
        Ok(output)
    }

    /// Starts to manage the part of a set at `path`. `lock` is that of the set's main file.
    pub fn of_part(path: PathBuf, lock: Arc<Lock>) -> Self {
        Self::at(path, lock, true)
    }

    fn at(target: PathBuf, lock: Arc<Lock>, is_part: bool) -> Self {
        Self {
            temporary: None,
            sub_chunks: beside(&target, "portions"),
            target,
            may_replace: false,
            is_part,
            old_folder: None,
            has_note: false,
            replaces: false,
            guard: None,
            lock,
        }
    }

    pub fn target(&self) -> &Path {
        &self.target
    }

    /// Opens the file at the target path, if there is one.
    pub fn open_existing(&mut self) -> Result<Option<File>> {
        if stripes::is_placeholder(&self.target) {
            return Ok(None);
        }
        let file = match File::options().read(true).write(true).open(&self.target) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(|error| Error::io("open the file", error))?,
        };
        self.guard(&file).map(|()| Some(file))
    }

    /// Keeps other writers out of the existing `file`, which is open at the target path.
    pub fn guard(&mut self, file: &File) -> Result<()> {
        self.guard.insert(OutputGuard::of_file(&self.target, file)?).listen()?;
        fresh::refresh(file);
        Ok(())
    }

    /// Creates the file, and the folder of parts that is named `new_folder` if the file is the main file of a set.
    pub fn create(&mut self, options: &FileOptions, new_folder: Option<&str>) -> Result<File> {
        let file = self.create_like(beside(&self.target, "partial"), &self.target.clone(), options)?;
        if new_folder.is_some() || self.old_folder.is_some() {
            self.has_note = true;
            folder::write_note(&self.target, new_folder, self.old_folder.as_deref())?;
        }
        if let Some(name) = new_folder {
            let created = fs::create_dir(self.target.with_file_name(name));
            created.map_err(|error| Error::io("create the folder of the parts", error))?;
            self.target.parent().filter(|_| options.sync).map_or(Ok(()), sync_directory)?;
        }
        Ok(file)
    }

    /// Creates the file at `path`, with the owner and the permissions of any file at `model`.
    pub fn create_like(&mut self, path: PathBuf, model: &Path, options: &FileOptions) -> Result<File> {
        let file = stripes::create_file(&path, &self.target, options);
        let file = file.map_err(|error| Error::io("create the file", error))?;
        self.temporary = Some(path.clone());
        if let Ok(old) = fs::metadata(model) {
            // A file that replaces a private one must not be readable by everyone. The owner may still read
            // and write, because every rank has to open the file.
            if let Err(error) = inheritance::copy_acls(model, &path) {
                log::warn!("cannot keep the access control list of {}: {error}", model.display());
            }
            let _ = file.set_permissions(PermissionsExt::from_mode(old.permissions().mode() | 0o600));
            target::keep_owner(&old, &file)?;
        }
        self.guard = Some(OutputGuard::of_file(&path, &file)?);
        Ok(file)
    }

    /// Returns the file's present path, which is the temporary one until the file is published.
    pub fn path(&self) -> &Path {
        self.temporary.as_deref().unwrap_or(&self.target)
    }

    pub fn paths(&self) -> Paths {
        Paths {
            at_first: self.path().into(),
            target: self.target.clone().into(),
            staging: self.sub_chunks.clone().into(),
        }
    }

    /// Returns whether the file has its final name, so that readers can find it.
    pub fn is_seen(&self) -> bool {
        self.temporary.is_none()
    }

    /// Fails unless the file and its lock still belong to this job, and are still at their paths.
    pub fn check(&self) -> Result<()> {
        self.guard.as_ref().map_or(Ok(()), |guard| target::check_in_place(self.path(), guard.inode))?;
        // The main file has the lock file looked up by its name, so the many parts need not.
        if self.is_part { self.lock.check_before_writing() } else { self.lock.check() }
    }

    /// See [`OutputGuard::beat`].
    pub fn beat(&self) {
        self.guard.as_ref().inspect(|guard| guard.beat());
    }

    /// Renames a new file to its final name. Does nothing if the file has that name already.
    pub fn publish(&mut self, sync: bool) -> Result<()> {
        let Some(temporary) = self.temporary.clone() else { return Ok(()) };
        if !self.is_part {
            self.rename(&temporary)?;
        }
        self.temporary = None;
        let synced = self.target.parent().filter(|_| sync).map_or(Ok(()), sync_directory);
        if std::mem::take(&mut self.has_note) && synced.is_ok() {
            folder::remove_unused(&self.target, || true);
        }
        synced
    }

    fn rename(&mut self, temporary: &Path) -> Result<()> {
        let temporary =
            TempPath::try_from_path(temporary).map_err(|error| Error::io("use this path", error))?;
        let renamed = match self.may_replace {
            true => temporary.persist(&self.target),
            false => temporary.persist_noclobber(&self.target).or_else(|refused| {
                // Some file systems can neither link nor rename without replacing.
                if fresh::metadata(&self.target).is_ok() {
                    Err(refused)
                } else {
                    refused.path.persist(&self.target)
                }
            }),
        };
        renamed.map_err(|refused| match refused.error.kind() {
            io::ErrorKind::AlreadyExists => exists(),
            _ => Error::io("give the file its name", refused.error),
        })?;
        // If the name was given by a hard link, some FUSE file systems assign a new inode number.
        if let (Some(guard), Ok(inode)) = (&mut self.guard, fresh::inode(&self.target)) {
            guard.inode = inode;
        }
        Ok(())
    }
}

/// Removes the unfinished files before the lock is released, unless another job has taken the lock over.
impl Drop for OutputFile {
    fn drop(&mut self) {
        // The parts of an unfinished set are removed with its main file.
        if !self.is_part && !self.lock.is_taken_over() {
            if self.has_note {
                folder::remove_unused(&self.target, || false);
            }
            for unfinished in self.temporary.iter().chain([&self.sub_chunks]) {
                let _ = remove_leftover(unfinished);
            }
        }
    }
}
