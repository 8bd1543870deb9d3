//! Rolls back a commit that fails part of the way through, for example in a read-only directory or over a
//! quota.
//!
//! A file that the commit replaces keeps a hard link in the staging directory until the commit has ended.
//! Undoing a move also restores the staged file, so the journal can finish the commit after a kill.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::together::together;
use crate::system::lock;

enum Undo {
    Directory(PathBuf),
    Move {
        from: PathBuf,
        to: PathBuf,
        /// The hard link to the file that was at `to`, or the error from making that link. `None` if no file
        /// was there.
        old: Option<io::Result<PathBuf>>,
        is_removal: bool,
    },
}

pub(super) struct Rollback {
    is_enabled: bool,
    changes: Mutex<Vec<Undo>>,
}

impl Rollback {
    pub fn enabled() -> Self {
        Self { is_enabled: true, changes: Mutex::default() }
    }

    /// Returns a rollback that keeps no old files. It serves a store that no reader can see yet, and a commit
    /// that an earlier job has begun.
    pub fn disabled() -> Self {
        Self { is_enabled: false, changes: Mutex::default() }
    }

    /// Records a new directory. Call this after creating the directory.
    pub fn note_directory(&self, path: &Path) {
        lock(&self.changes).push(Undo::Directory(path.to_owned()));
    }

    /// Records a move, and keeps a hard link to the file that it replaces. Call this before the move.
    pub fn note_move(&self, from: &Path, to: &Path, replaces: bool, is_removal: bool) {
        if !self.is_enabled {
            return;
        }
        let old = replaces.then(|| {
            let second_name = from.with_extension("old");
            fs::hard_link(to, &second_name).map(|()| second_name)
        });
        lock(&self.changes).push(Undo::Move { from: from.to_owned(), to: to.to_owned(), old, is_removal });
    }

    /// Removes the links to the replaced files, once the commit has succeeded.
    pub fn forget(self) {
        let _ = together(std::mem::take(&mut *lock(&self.changes)), |change| {
            if let Undo::Move { old: Some(Ok(second_name)), .. } = change {
                let _ = fs::remove_file(second_name);
            }
            Ok(())
        });
    }

    /// Undoes the recorded changes, last first. Returns the directories whose entries have changed.
    pub fn run(self) -> io::Result<BTreeSet<PathBuf>> {
        let mut changed = BTreeSet::new();
        for change in lock(&self.changes).drain(..).rev() {
            let (Undo::Directory(path) | Undo::Move { to: path, .. }) = &change;
            changed.remove(path);
            changed.extend(path.parent().map(Path::to_owned));
            match change {
                Undo::Directory(path) => fs::remove_dir(path)?,
                // This is the move that failed, so there is nothing to undo.
                Undo::Move { from, to, old, .. } if from.exists() && to.exists() == old.is_some() => {}
                Undo::Move { from, to, old, is_removal } => {
                    let old = old.transpose()?;
                    match (is_removal, &old) {
                        (true, _) => drop(File::create(&from)?),
                        (false, Some(_)) => fs::hard_link(&to, &from)?,
                        (false, None) => fs::rename(&to, &from)?,
                    }
                    old.map_or(Ok(()), |old| fs::rename(old, &to))?;
                }
            }
        }
        Ok(changed)
    }
}
