//! Reads a wave's chunks: into pinned memory, or with cuFile straight to the device.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::ALIGNMENT;
use super::content::{Form, Recognised};
use super::route::{DecodeRoute, read_head};
use super::waves::{PlacedTask, Wave};
use crate::codec::Codec;
use crate::codec::decode::{Checked, Decoder, Failure, Task, resize};
use crate::codec::gpu::StoredContent;
use crate::cuda::{DeviceBuffer, Event, Gpu};
use crate::storage::{ByteSource, DevicePiece, Stored};

/// The most bytes that one thread reads at a time.
const PIECE: usize = 512 << 10;

/// A chunk's content, or `None` if the GPU declines the chunk.
type Loaded = Option<Recognised>;

/// The arguments that the waves of one call share.
pub(super) struct DecodeCall<'a> {
    pub gpu: &'a Gpu,
    pub tasks: &'a [Task<'a>],
    /// Events on the caller's streams. Nothing is written to a destination before they have happened.
    pub callers: &'a [Event],
    pub direct: bool,
    /// Whether the call runs in the thread pool.
    pub is_parallel: bool,
}

impl DecodeCall<'_> {
    fn read(&self, stored: Stored<'_>, to: &mut [u8]) -> Checked {
        if !self.is_parallel || to.len() <= PIECE {
            return stored.read(to);
        }
        let read = |(index, to): (usize, &mut [u8])| stored.read_at(to, (index * PIECE) as u64);
        to.par_chunks_mut(PIECE).enumerate().try_for_each(read)
    }

    fn read_stored(&self, task: &Task<'_>, to: &mut [u8]) -> Loaded {
        let form = Form::of(task)?;
        self.read(task.stored, to).ok()?;
        if let Some(checksum) = form.checksum {
            checksum.strip(to).ok()?;
        }
        form.recognise(task, to)
    }

    fn read_decoded(
        &self,
        (decoder, stored): &mut (Decoder, Vec<u8>),
        task: &Task<'_>,
        to: &mut [u8],
    ) -> Checked {
        resize(stored, task.stored.size())?;
        task.stored.read(stored)?;
        decoder.undo(task.pipeline, task.mask, stored, to)
    }

    /// Reads a wave's chunks into `pinned`. Only the CPU's route fails on a bad chunk; the other routes
    /// decline the chunk instead.
    pub(super) fn load(&self, wave: &Wave, mut pinned: &mut [u8]) -> Result<Vec<Loaded>, Failure> {
        let mut places: Vec<(&PlacedTask, &mut [u8])> = Vec::with_capacity(wave.members.len());
        for member in &wave.members {
            let (place, rest) = pinned.split_at_mut(member.size.next_multiple_of(ALIGNMENT) as usize);
            places.push((member, &mut place[..member.size as usize]));
            pinned = rest;
        }
        let load = |buffers: &mut _, (member, to): (&PlacedTask, &mut [u8])| match wave.route {
            DecodeRoute::Cpu => match self.read_decoded(buffers, &self.tasks[member.task], to) {
                Ok(()) => Ok(Some(Recognised {
                    content: StoredContent::Plain,
                    codec: Codec::None,
                    in_planes: false,
                })),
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
    /// the host has to see their bytes. No work on the GPU should be using `buffer`.
    pub(super) fn load_directly(&self, wave: &Wave, buffer: &DeviceBuffer) -> Option<Vec<Loaded>> {
        let mut files: BTreeMap<*const (), (&dyn ByteSource, Vec<DevicePiece>)> = BTreeMap::new();
        for member in &wave.members {
            let task = &self.tasks[member.task];
            let Stored::File { file, address, .. } = task.stored else { return None };
            Form::of(task).filter(|form| form.checksum.is_none() && wave.route != DecodeRoute::Cpu)?;
            let of_file = files.entry(std::ptr::from_ref(file).cast()).or_insert((file, Vec::new()));
            of_file.1.push(DevicePiece { in_buffer: member.offset..member.offset + member.size, address });
        }
        if !files.values().all(|(file, pieces)| file.read_to_device(buffer, pieces, self.is_parallel)) {
            return None;
        }
        let content = |task: &Task<'_>| Form::of(task)?.recognise(task, &read_head(task.stored)?);
        Some(wave.members.iter().map(|member| content(&self.tasks[member.task])).collect())
    }
}
