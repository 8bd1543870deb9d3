//! Reads a wave's chunks: into pinned memory, or with cuFile straight to the device.

use rayon::prelude::*;

use super::content::{Content, Form};
use super::route::{Route, read_head};
use super::slot::Call;
use super::stage::{ALIGNMENT, PlacedTask, Wave};
use crate::codec::decode::{Checked, Decoder, Failure, Task, resize, undo_filter};
use crate::cuda::{DeviceBuffer, DirectFile};
use crate::storage::Stored;

/// The most bytes that one thread reads at a time.
const PIECE: usize = 512 << 10;

/// What a chunk holds and whether it decodes to byte planes, or `None` if the GPU declines the chunk.
pub(super) type Loaded = Option<(Content, bool)>;

pub(super) fn part_of(stored: Stored<'_>, offset: u64, size: u64) -> Stored<'_> {
    match stored {
        Stored::File { file, address, .. } => {
            Stored::File { file, address: address.saturating_add(offset), size }
        }
        Stored::Memory(bytes) => Stored::Memory(&bytes[offset as usize..][..size as usize]),
    }
}

impl Call<'_> {
    fn read(&self, stored: Stored<'_>, to: &mut [u8]) -> Checked {
        if !self.is_parallel || to.len() <= PIECE {
            return stored.read(to);
        }
        let read = |(index, to): (usize, &mut [u8])| {
            part_of(stored, (index * PIECE) as u64, to.len() as u64).read(to)
        };
        to.par_chunks_mut(PIECE).enumerate().try_for_each(read)
    }

    fn read_stored(&self, task: &Task<'_>, to: &mut [u8]) -> Loaded {
        let form = Form::of(task)?;
        self.read(task.stored, to).ok()?;
        if let Some(checksum) = form.checksum {
            undo_filter(checksum, to, 0..=u64::MAX, &mut Vec::new()).ok()?;
        }
        form.content(task, to)
    }

    fn read_decoded(
        &self,
        (decoder, stored): &mut (Decoder, Vec<u8>),
        task: &Task<'_>,
        to: &mut [u8],
    ) -> Checked {
        resize(stored, task.stored.size())?;
        task.stored.read(stored)?;
        decoder.undo(task.coding, task.mask, stored, to)
    }

    /// Reads a wave's chunks into `pinned`. Only the CPU's route fails on a bad chunk; the other routes
    /// decline the chunk instead.
    pub(super) fn load(&self, stage: &Wave, mut pinned: &mut [u8]) -> Result<Vec<Loaded>, Failure> {
        let mut places: Vec<(&PlacedTask, &mut [u8])> = Vec::with_capacity(stage.members.len());
        for member in &stage.members {
            let (place, rest) = pinned.split_at_mut(member.size.next_multiple_of(ALIGNMENT) as usize);
            places.push((member, &mut place[..member.size as usize]));
            pinned = rest;
        }
        let load = |buffers: &mut _, (member, to): (&PlacedTask, &mut [u8])| match stage.route {
            Route::Cpu => match self.read_decoded(buffers, &self.tasks[member.task], to) {
                Ok(()) => Ok(Some((Content::Plain, false))),
                Err(fault) => Err(Failure::Chunk { task: member.task, fault }),
            },
            _ => Ok(self.read_stored(&self.tasks[member.task], to)),
        };
        if self.is_parallel {
            // Every result is kept, so that the first fault is the one reported.
            places.into_par_iter().map_init(Default::default, load).collect::<Vec<_>>().into_iter().collect()
        } else {
            let mut buffers = Default::default();
            places.into_iter().map(|place| load(&mut buffers, place)).collect()
        }
    }

    /// Reads a wave's chunks into `buffer` with cuFile. Returns `None` if cuFile cannot read them all, or if
    /// the host has to see their bytes.
    ///
    /// # Safety
    /// No work on the GPU may be using `buffer`.
    pub(super) unsafe fn load_directly(&self, stage: &Wave, buffer: &DeviceBuffer) -> Option<Vec<Loaded>> {
        let mut parts = Vec::with_capacity(stage.members.len());
        for member in &stage.members {
            let task = &self.tasks[member.task];
            let Stored::File { file, address, .. } = task.stored else { return None };
            Form::of(task).filter(|form| form.checksum.is_none() && stage.route != Route::Cpu)?;
            parts.push((file, address, member.offset..member.offset + member.size));
        }
        // A file can be registered only once at a time.
        parts.sort_by_key(|part| std::ptr::from_ref(part.0));
        for of_file in parts.chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
            let read_all = |file: &std::fs::File| {
                let file = DirectFile::new(&self.gpu.context, file)?;
                // SAFETY: passed on from the caller, and the ranges do not overlap.
                let read = |part: &(_, u64, std::ops::Range<u64>)| unsafe {
                    file.read(part.1, buffer, part.2.clone())
                };
                (if self.is_parallel { of_file.par_iter().all(read) } else { of_file.iter().all(read) })
                    .then_some(())
            };
            of_file[0].0.with_open(|file| Ok(read_all(file))).ok()??;
        }
        let content = |task: &Task<'_>| Form::of(task)?.content(task, &read_head(task.stored)?);
        Some(stage.members.iter().map(|member| content(&self.tasks[member.task])).collect())
    }
}
