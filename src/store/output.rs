//! The output's name. A file is written under another name beside it, and renamed when whole.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use crate::error::{Error, ErrorKind, Result};

/// What to do when the output exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Mode {
    /// Refuse.
    #[default]
    Create,
    /// Replace it, once the new file is whole.
    Overwrite,
}

/// A file that is not yet under its name. Dropping it deletes it.
pub(super) struct Output {
    temporary: TempPath,
    target: PathBuf,
    mode: Mode,
}

fn exists() -> Error {
    Error::new(
        ErrorKind::Exists,
        "the file exists; set mode = \"overwrite\" to replace it, or choose another path",
    )
}

/// Where the file will be: `path`, or what it links to. Fails if `mode` forbids writing there.
pub(crate) fn check_target(path: &Path, mode: Mode) -> Result<PathBuf> {
    let mut target = std::path::absolute(path).map_err(|error| Error::io("use this path", error))?;
    for _ in 0..40 {
        let Ok(link) = fs::read_link(&target) else { break };
        target = target.parent().unwrap_or(&target).join(link);
    }
    let directory = target.parent().unwrap_or(&target);
    match fs::metadata(&target) {
        Ok(found) if !found.is_file() => {
            Err(Error::invalid("this is a directory or a device; give the path of a file"))
        }
        Ok(_) if mode == Mode::Create => Err(exists()),
        Ok(_) => Ok(target),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io("use this path", error)),
        Err(_) if directory.is_dir() && !path.as_os_str().as_encoded_bytes().ends_with(b"/") => Ok(target),
        Err(_) => Err(Error::io("create the file", "its directory does not exist; create that first")),
    }
}

impl Output {
    pub fn create(path: &Path, mode: Mode) -> Result<(Self, File)> {
        let target = check_target(path, mode)?;
        // Short enough for any file system, and without the colon that MPI-IO takes for a prefix.
        let name = target.file_name().unwrap_or_default().to_string_lossy().replace(':', "_");
        let prefix = format!("{}.", name.chars().take(48).collect::<String>());
        let (file, temporary) = tempfile::Builder::new()
            .prefix(&prefix)
            .suffix(".partial")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(target.parent().unwrap_or(&target))
            .map_err(|error| Error::io("create the file", error))?
            .into_parts();
        Ok((Self { temporary, target, mode }, file))
    }

    pub fn path(&self) -> &Path {
        &self.temporary
    }

    pub fn publish(self) -> Result<()> {
        if let Ok(old) = fs::metadata(&self.target) {
            // Replacing a private file must not make its name readable by all.
            let _ = fs::set_permissions(&self.temporary, old.permissions());
        }
        let renamed = match self.mode {
            Mode::Overwrite => self.temporary.persist(&self.target),
            Mode::Create => self.temporary.persist_noclobber(&self.target).or_else(|refused| {
                // Some file systems can neither link nor rename without replacing.
                if self.target.exists() { Err(refused) } else { refused.path.persist(&self.target) }
            }),
        };
        renamed.map_err(|refused| match refused.error.kind() {
            io::ErrorKind::AlreadyExists => exists(),
            _ => Error::io("give the finished file its name", refused.error),
        })
    }
}

/// Closes a file and reports what that finds: NFS and Lustre may tell of a full disk only now.
pub(super) fn close(file: File) -> Result<()> {
    // SAFETY: the descriptor is ours, and is not used again.
    unsafe { rustix::io::try_close(std::os::fd::IntoRawFd::into_raw_fd(file)) }
        .map_err(|error| Error::io("close the file", error))
}
