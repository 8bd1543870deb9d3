//! Rolls back a commit that fails part of the way through, for example in a read-only directory or over a
//! quota.
//!
//! A file that the commit replaces keeps a hard link in the staging directory until the commit has ended.
//! Undoing a move also restores the staged file, so the journal can finish the commit after a kill.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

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
    /// The staging directory and the commit's number, or `None` if rollback is disabled.
    place: Option<(PathBuf, u64)>,
    changes: Vec<Undo>,
}

impl Rollback {
    pub fn new(staging: &Path, commit: u64) -> Self {
        Self { place: Some((staging.to_owned(), commit)), changes: Vec::new() }
    }

    /// Returns a rollback that keeps no old files. It serves a store that no reader can see yet, and a commit
    /// that an earlier job has begun.
    pub fn disabled() -> Self {
        Self { place: None, changes: Vec::new() }
    }

    /// Records a new directory. Call this after creating the directory.
    pub fn note_directory(&mut self, path: &Path) {
        self.changes.push(Undo::Directory(path.to_owned()));
    }

    /// Records a move, and keeps a hard link to the file that it replaces. Call this before the move.
    pub fn note_move(&mut self, from: &Path, to: &Path, replaces: bool, is_removal: bool) {
        let Some((staging, commit)) = &self.place else { return };
        let old = replaces.then(|| {
            let second_name = staging.join(format!("{commit}-old-{}", self.changes.len()));
            fs::hard_link(to, &second_name).map(|()| second_name)
        });
        self.changes.push(Undo::Move { from: from.to_owned(), to: to.to_owned(), old, is_removal });
    }

    /// Removes the links to the replaced files, once the commit has succeeded.
    pub fn forget(self) {
        for change in self.changes {
            if let Undo::Move { old: Some(Ok(second_name)), .. } = change {
                let _ = fs::remove_file(second_name);
            }
        }
    }

    /// Undoes the recorded changes, last first. Returns the directories whose entries have changed.
    pub fn run(self) -> io::Result<BTreeSet<PathBuf>> {
        let mut changed = BTreeSet::new();
        for change in self.changes.into_iter().rev() {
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
