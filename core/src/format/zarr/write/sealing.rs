//! Seals a store's epochs, and collects the files that commit them.

use std::collections::{BTreeMap, BTreeSet};

use super::commit::{Content, MoveOrder};
use super::tree::Changes;
use super::{Tree, commit};
use crate::error::{Error, Result};
use crate::format::writing::Epoch;
use crate::format::zarr::{METADATA, inside, metadata};
use crate::model::definition::Role;
use crate::storage::fresh;
use crate::storage::target::remove_leftover;
use crate::system::lock;

impl Tree {
    pub(super) fn seal_epoch(&mut self, epoch: Epoch) {
        if epoch.steps > std::mem::replace(&mut self.sealed_steps, epoch.steps) {
            for (name, member) in &self.members {
                if let Some(series) = &member.series {
                    let (key, bytes) = series.chunk(epoch.steps - 1);
                    self.changes.files.insert(inside(name, &key), Content::Bytes(bytes));
                }
            }
        }
        let mut changes = std::mem::take(&mut self.changes);
        let changed = std::mem::take(&mut self.changed).into_iter();
        changes.nodes = changed
            .filter_map(|path| Some((path.clone(), self.nodes.get(&path)?.metadata().clone())))
            .collect();
        self.sealed.push_back((epoch, changes));
    }

    /// Commits the sealed epochs up to `number`. Returns the last epoch that this call has committed, if any,
    /// and the number of bytes by which this job has grown the store.
    pub(super) fn commit_epochs(&mut self, number: u64) -> Result<Option<(Epoch, u64)>> {
        let mut last = None;
        let mut all = Changes::default();
        let mut new_arrays = BTreeMap::new();
        let due = self.sealed.partition_point(|(epoch, _)| epoch.number <= number);
        for (epoch, changes) in self.sealed.drain(..due) {
            for (path, content) in changes.files {
                match (&content, path.rsplit_once('/')) {
                    (Content::InNewArray(name), Some((array, _))) if !new_arrays.contains_key(array) => {
                        new_arrays
                            .insert(array.to_owned(), Content::Staged { name: name.clone(), size: None });
                    }
                    (Content::InPlace, _) => self.being_committed.push(path.clone()),
                    _ => {}
                }
                if let Some(Content::Staged { name: overtaken, .. }) = all.files.insert(path, content) {
                    let _ = remove_leftover(&self.output.staging.join(overtaken));
                }
            }
            all.nodes.extend(changes.nodes);
            all.drops_steps |= changes.drops_steps;
            all.has_garbage |= changes.has_garbage;
            last = Some(epoch);
        }
        let Some(last) = last else { return Ok(None) };
        let arrays = all.files.keys().filter_map(|path| Some(path.rsplit_once('/')?.0));
        self.check_in_place(arrays.chain(all.nodes.keys().map(String::as_str)).collect())?;
        let mut files = self.with_inventories(all.files, new_arrays)?;
        let changes_root = !all.nodes.is_empty();
        for (path, node) in all.nodes {
            let stage = match self.members.get(&path).map(|member| member.role) {
                Some(Role::OffsetOrCount) => MoveOrder::OffsetsAndCounts,
                Some(Role::Time) => MoveOrder::Time,
                _ => MoveOrder::Shapes,
            };
            if !path.is_empty() {
                let text = Content::Bytes(metadata::text(&node)?);
                files.entry(stage).or_default().push((inside(&path, METADATA), text));
            }
            self.committed.insert(path, node);
        }
        let root = changes_root.then(|| self.committed.text()).transpose()?;
        if changes_root || files.values().any(|files| !files.is_empty()) {
            let checksum = &mut self.root_checksum;
            self.growth +=
                commit::commit(&self.output, last.number, files, root, checksum, all.drops_steps, self.sync)?;
        }
        self.being_committed.clear();
        self.last_commit = last.number;
        self.note_published();
        if all.has_garbage {
            self.pages.clear();
            self.removed += self.collect_garbage()?;
        }
        Ok(Some((last, self.growth.max(0) as u64)))
    }

    /// Lets the ranks know of the last commit, if readers can see it.
    pub(super) fn note_published(&self) {
        *lock(&self.published) = self.output.is_seen.then_some(self.last_commit);
    }

    /// Fails if any of `nodes` that has been committed is gone. A commit would otherwise
    /// rebuild only part of what is missing.
    fn check_in_place(&self, nodes: BTreeSet<&str>) -> Result<()> {
        for node in nodes.into_iter().filter(|node| self.committed.contains(node)) {
            if !fresh::exists(&self.output.root().join(node).join(METADATA)) {
                let cause =
                    format!("\"{node}\" has been moved or deleted; leave the store alone until it is closed");
                return Err(Error::io("commit", cause));
            }
        }
        Ok(())
    }
}
