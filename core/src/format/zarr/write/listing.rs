//! Keeps the arrays' [inventories](super::inventory) consistent with their shards, on rank 0.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Tree;
use super::commit::{Content, Files, MoveOrder, staged_size};
use super::together::{sync_file, together};
use super::tree::Pages;
use crate::error::{Error, Result};
use crate::format::zarr::inventory::{PAGE_LENGTH, Page};
use crate::format::zarr::keys::coords_of;
use crate::format::zarr::{inside, inventory, key};
use crate::storage::fresh;
use crate::storage::posix::{close, sync_directory};

/// The name under which a shortened page is staged.
const UNLISTED: &str = "unlisted";

impl Tree {
    /// Sorts a commit's files into their stages, and adds the inventory pages that those files change.
    /// `new_arrays` has the staged directories of arrays, by the arrays' paths.
    pub(super) fn with_inventories(
        &mut self,
        mut all: BTreeMap<String, Content>,
        mut new_arrays: BTreeMap<String, Content>,
    ) -> Result<Files> {
        let root = self.output.root();
        let (caching, staging) = (self.output.caching, &self.output.staging);
        caching.revalidate_directory(staging);
        let staged = all.iter_mut().chain(&mut new_arrays).filter_map(|(path, content)| match content {
            Content::Staged { name, size } => Some((path, name, size)),
            _ => None,
        });
        together(Vec::from_iter(staged), |(path, name, size)| {
            let found = staged_size(caching, &staging.join(name));
            *size = Some(found.map_err(|error| Error::io(&format!("commit {path}"), error))?);
            Ok(())
        })?;
        let mut files = Files::new();
        let mut touched = Pages::new();
        let mut changed = BTreeSet::new();
        let mut replaced = Vec::new();
        for (path, content) in all {
            let is_removal = matches!(content, Content::Staged { size: Some(0), .. });
            let (array, name) = path.rsplit_once('/').unwrap_or(("", &path));
            if let Some(coords) = coords_of(name).or((name == key([])).then(Vec::new)) {
                let page = (array.to_owned(), inventory::page_of(&coords));
                let shards = match touched.entry(page.clone()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(unknown) => unknown.insert(self.take_page(&page)?),
                };
                if shards.contains(&coords) && matches!(content, Content::Staged { .. }) {
                    replaced.push((array.to_owned(), coords.clone()));
                }
                let is_changed = if is_removal { shards.remove(&coords) } else { shards.insert(coords) };
                changed.extend(is_changed.then_some(page));
            }
            if matches!(content, Content::Bytes(_) | Content::Staged { .. }) {
                let stage = if is_removal { MoveOrder::Removals } else { MoveOrder::Chunks };
                files.entry(stage).or_default().push((path, content));
            }
        }
        // If a listed shard has disappeared in the meantime, its new version would lack the old version's
        // chunks.
        together(replaced, |(array, coords)| {
            check_there(&root.join(&array), &coords).map_err(|error| error.in_dataset(&array))
        })?;
        if !new_arrays.is_empty() {
            files.insert(MoveOrder::NewArrays, Vec::from_iter(new_arrays));
        }
        for page in changed {
            let path = inside(&page.0, &inventory::page_name(page.1));
            files
                .entry(MoveOrder::Shapes)
                .or_default()
                .push((path, Content::Bytes(Page::encode(&touched[&page])?)));
        }
        self.pages = touched;
        Ok(files)
    }

    fn take_page(&mut self, page: &(String, u64)) -> Result<BTreeSet<Vec<u64>>> {
        let (array, number) = page;
        let read =
            || Page::read(&self.output.root().join(array), *number).map_err(|error| error.in_dataset(array));
        self.pages.remove(page).map_or_else(|| Ok(read()?.to_set()), Ok)
    }

    /// Fails if the array's inventory lists the shard at `coords`, but that shard is missing.
    pub(super) fn check_listed(&self, array: &str, coords: &[u64]) -> Result<()> {
        let directory = self.output.root().join(array);
        let is_listed =
            Page::read(&directory, inventory::page_of(coords))?.shards().any(|listed| listed == coords);
        if is_listed { check_there(&directory, coords) } else { Ok(()) }
    }

    /// Removes from page `number` of the array in `directory` every shard whose first coordinate is `first`
    /// or more.
    pub(super) fn unlist(&self, directory: &Path, number: u64, first: u64) -> Result<()> {
        if (number + 1).saturating_mul(PAGE_LENGTH) <= first {
            return Ok(());
        }
        let mut shards = Page::read(directory, number)?.to_set();
        if shards.split_off(&vec![first]).is_empty() {
            return Ok(());
        }
        let staged = self.output.staging.join(UNLISTED);
        close(self.output.stage(UNLISTED, &Page::encode(&shards)?)?)?;
        if self.sync {
            sync_file(&staged)?;
        }
        let renamed = std::fs::rename(staged, directory.join(inventory::page_name(number)));
        renamed.map_err(|error| Error::io("change the list of shards", error))?;
        if self.sync { sync_directory(directory) } else { Ok(()) }
    }

    /// Fails if any shard that page `number` of the array lists is missing.
    pub(super) fn check_page(&self, array: &str, number: u64) -> Result<()> {
        let directory = self.output.root().join(array);
        Page::read(&directory, number)?.shards().try_for_each(|coords| check_there(&directory, coords))
    }
}

fn check_there(directory: &Path, coords: &[u64]) -> Result<()> {
    let name = key(coords.iter().copied());
    if fresh::exists(&directory.join(&name)) {
        Ok(())
    } else {
        Err(Error::input(inventory::missing(&name, inventory::page_of(coords))))
    }
}
