//! Settles a commit of a set that a kill has interrupted.
//!
//! No file changes in place before every file has the commit's journal, and the main file changes last. So a
//! commit is finished if all files have its journal or have applied it, and is otherwise given up by all.

use std::fs::File;
use std::path::Path;

use super::SetRecord;
use super::folder::{in_part, part_name, unopenable};
use crate::error::{Error, Result};
use crate::format::hdf5::commit::{finish_last, give_up_last};
use crate::storage::{Disk, fresh};

/// Opens part number `part` of the set of the `main` record, for writing.
pub(crate) fn open_part(path: &Path, main: &SetRecord, part: u32) -> Result<File> {
    fresh::look_up(path);
    let file = File::options().read(true).write(true).open(path).map_err(unopenable)?;
    fresh::refresh(&file);
    main.identify(&file, part).map(|_| file)
}

/// Gives up a part's interrupted commit if that comes after commit number `last`.
pub(crate) fn give_up_after(disk: Disk<'_>, last: u64) -> Result<()> {
    match SetRecord::pending(disk.file)? {
        Some(pending) if pending.commit > last => give_up_last(disk),
        _ => Ok(()),
    }
}

/// Prepares the main file of a set for [`finish_last`], by finishing its interrupted commit in the parts or by
/// giving that commit up. `target` is the file's path. Any other output is left as it is.
pub(crate) fn settle_parts(main: Disk<'_>, target: &Path) -> Result<()> {
    let Some(record) = SetRecord::read(main.file)? else { return Ok(()) };
    if record.part.is_some() {
        return Err(Error::input("this is a part of a set of files; give the path of the set's main file"));
    }
    let Some(SetRecord { commit, .. }) = SetRecord::pending(main.file)? else { return Ok(()) };
    let with_part = |part: u32, work: &dyn Fn(&File) -> Result<bool>| {
        let path = target.with_file_name(&record.folder).join(part_name(part));
        open_part(&path, &record, part).and_then(|file| work(&file)).map_err(|error| in_part(&path, error))
    };
    for part in 0..record.parts {
        let has_commit = |file: &File| {
            let found = record.identify(file, part)?;
            let latest = SetRecord::pending(file)?.unwrap_or(found);
            record.check_not_behind(&latest).map(|()| latest.commit >= commit)
        };
        if !with_part(part, &has_commit)? {
            return give_up_last(main);
        }
    }
    // Part 0 comes last, because it shows the other parts' chunks to readers.
    for part in (0..record.parts).rev() {
        let finish = |file: &File| {
            let disk = Disk { file, sync: main.sync };
            give_up_after(disk, commit).and_then(|()| finish_last(disk)).map(|_| true)
        };
        with_part(part, &finish)?;
    }
    Ok(())
}
