//! Checks one stored chunk, by undoing its filters from the last.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::stream::{Checker, Expected};
use crate::codec::{Plugin, strip_fletcher32};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Filter {
    Deflate,
    Plugin(Plugin),
    /// Of elements with this many bytes.
    Shuffle(u32),
    Fletcher32,
    /// One that we cannot undo, by name.
    Lacking(String),
}

impl Filter {
    /// From its number in HDF5's registry, its first parameter, and the name that the file gives it.
    pub fn new(number: i32, parameter: u32, name: &str) -> Self {
        if let Some(plugin) = Plugin::with_number(number) {
            return Self::Plugin(plugin);
        }
        let name = match number {
            1 => return Self::Deflate,
            2 => return Self::Shuffle(parameter),
            3 => return Self::Fletcher32,
            4 => "szip",
            307 => "bzip2",
            32001 => "blosc",
            32008 => "bitshuffle",
            32013 => "zfp",
            _ if name.is_empty() || name.starts_with("Unknown") => "filter",
            _ => name.split(';').next().unwrap_or(name),
        };
        Self::Lacking(format!("{name} ({number})"))
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deflate => "deflate",
            Self::Plugin(plugin) => return plugin.fmt(f),
            Self::Shuffle(_) => "shuffle",
            Self::Fletcher32 => "fletcher32",
            Self::Lacking(name) => name,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Verdict {
    Sound,
    /// No damage shows, but some would not.
    Unchecked(Gap),
    Damaged(String),
}

/// Why a chunk's values cannot be vouched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Gap {
    NoChecksum,
    /// The filter at this place in the pipeline.
    Lacking(usize),
    /// The chunk only points to them.
    InHeap,
}

/// How a dataset's chunks are stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Pipeline {
    /// In the order of writing.
    pub filters: Vec<Filter>,
    pub elements: u64,
    pub element_bytes: Option<u64>,
    /// Whether the file has the format that we write.
    pub ours: bool,
}

impl Pipeline {
    /// The filters among the first `count` that were applied to a chunk, with their places.
    fn applied(&self, mask: u32, count: usize) -> impl DoubleEndedIterator<Item = (usize, &Filter)> {
        self.filters[..count].iter().enumerate().filter(move |(place, _)| mask >> (place % 32) & 1 == 0)
    }

    /// A chunk's size after the first `count` filters, if its values have no say in it.
    fn size_after(&self, mask: u32, count: usize) -> Option<u64> {
        let bytes = self.elements.saturating_mul(self.element_bytes?);
        self.applied(mask, count).try_fold(bytes, |bytes, (_, filter)| match filter {
            Filter::Shuffle(_) => Some(bytes),
            Filter::Fletcher32 => Some(bytes.saturating_add(4)),
            Filter::Deflate | Filter::Plugin(_) | Filter::Lacking(_) => None,
        })
    }

    /// What can be told from a chunk's size alone. A chunk that gets a verdict here is not read, so
    /// a damaged size never becomes an allocation.
    pub fn judge_size(&self, size: u64, mask: u32) -> Option<Verdict> {
        // No codec doubles its input, and a record with pointers is taken to be under 4 KiB.
        let most = self.elements.saturating_mul(self.element_bytes.unwrap_or(4096)).saturating_mul(2);
        let fault = match self.size_after(mask, self.filters.len()) {
            Some(expected) if size != expected => format!("the index gives it {size} bytes, not {expected}"),
            None if size > most.saturating_add(1 << 16) => {
                format!("the index gives it {size} bytes, far more than its values take")
            }
            _ => return None,
        };
        Some(Verdict::Damaged(fault))
    }

    pub fn check(&self, stored: &mut Vec<u8>, mask: u32, checker: &mut Checker) -> Verdict {
        let mut has_checksum = false;
        for (place, filter) in self.applied(mask, self.filters.len()).rev() {
            let outcome = match filter {
                Filter::Lacking(_) => break,
                Filter::Shuffle(size) => {
                    if self.applied(mask, place).next().is_some() {
                        *stored = unshuffle(stored, *size as usize);
                    }
                    continue;
                }
                Filter::Plugin(plugin) => match plugin.decompress(stored, self.size_after(mask, place)) {
                    Ok(bytes) => {
                        *stored = bytes;
                        continue;
                    }
                    Err(fault) => Err(fault),
                },
                Filter::Fletcher32 => {
                    strip_fletcher32(stored).map(<[u8]>::len).map(|bytes| stored.truncate(bytes))
                }
                Filter::Deflate => {
                    let (bytes, element_bytes) = (self.size_after(mask, place), self.element_bytes);
                    checker.check(stored, Expected { bytes, element_bytes, ours: self.ours })
                }
            };
            if let Err(fault) = outcome {
                return Verdict::Damaged(fault);
            }
            has_checksum = true;
            // Its checksum covers what the earlier filters made, so they need not be undone.
            if *filter == Filter::Deflate {
                break;
            }
        }
        match self.applied(mask, self.filters.len()).rfind(|(_, filter)| matches!(filter, Filter::Lacking(_)))
        {
            Some((place, _)) => Verdict::Unchecked(Gap::Lacking(place)),
            None if !has_checksum => Verdict::Unchecked(Gap::NoChecksum),
            None if self.element_bytes.is_none() => Verdict::Unchecked(Gap::InHeap),
            None => Verdict::Sound,
        }
    }
}

/// Bytes after the last whole element stay where they are.
fn unshuffle(planes: &[u8], element_bytes: usize) -> Vec<u8> {
    let mut bytes = planes.to_vec();
    let elements = planes.len().checked_div(element_bytes).unwrap_or(0);
    for (byte, plane) in planes[..elements * element_bytes].chunks(elements.max(1)).enumerate() {
        bytes[byte..].iter_mut().step_by(element_bytes).zip(plane).for_each(|(to, from)| *to = *from);
    }
    bytes
}
