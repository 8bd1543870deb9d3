//! A slot takes one wave at a time to the device and through the kernels.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;

use super::ALIGNMENT;
use super::load::DecodeCall;
use super::route::DecodeRoute;
use super::scatter::Scatters;
use super::waves::{Wave, WavePlan};
use super::work::Work;
use crate::codec::decode::Failure;
use crate::cuda::abi::{
    GW_BLOCK_THREADS, GW_BY_SEGMENTS, GW_REFUSED, GwInflation, GwItems, GwStream, GwUnprediction,
};
use crate::cuda::{Context, DeviceBuffer, Event, Gpu, ItemSizes, PinnedBuffer, Stream, argument};
use crate::error::{Error, Result};

/// The way in which a task was decoded, if it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TaskOutcome {
    Declined,
    Copied,
    BySegments,
    AsStream,
    ByNvcomp,
    ByCpu,
}

pub(super) struct Slot {
    /// The slot's stream. Dropping it waits for its copies, so it is declared before the memory that they
    /// use.
    stream: Stream,
    pinned: Option<PinnedBuffer>,
    /// The tables of the wave that is under way.
    work: Work,
    /// The offset in the pinned memory at which that wave's results come back.
    results: usize,
}

/// A writer of tables in pinned memory. Each table will have the same offset from `base` on the device.
struct TableWriter<'a> {
    pinned: &'a mut [u8],
    base: u64,
    end: u64,
}

impl TableWriter<'_> {
    /// Appends `values`, and returns the address that they will have on the device. A `T` must have no
    /// padding.
    fn put<T: Copy>(&mut self, values: &[T]) -> u64 {
        let (start, bytes) = (self.end, size_of_val(values));
        let to = &mut self.pinned[start as usize..][..bytes];
        // SAFETY: both sides have that many bytes, and cannot overlap.
        unsafe { std::ptr::copy_nonoverlapping(values.as_ptr().cast(), to.as_mut_ptr(), bytes) };
        self.end += (bytes as u64).next_multiple_of(ALIGNMENT);
        self.base + start
    }

    fn put_scatters(&mut self, scatters: &Scatters) -> [u64; 2] {
        [self.put(&scatters.all), self.put(&scatters.first_blocks)]
    }
}

/// # Safety
/// The tables must be on the device, and what they describe must stay valid until the stream has done this
/// work.
unsafe fn scatter(stream: &Stream, scatters: &Scatters, [all, first_blocks]: [u64; 2]) -> Result<()> {
    let count = scatters.all.len() as u32;
    let arguments = &mut [argument(&all), argument(&first_blocks), argument(&count)];
    // SAFETY: passed on from the caller.
    if count == 0 { Ok(()) } else { unsafe { stream.launch("gw_scatter", scatters.blocks, arguments) } }
}

impl Slot {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self { stream: Stream::new(context)?, pinned: None, work: Work::default(), results: 0 })
    }

    pub fn pinned_bytes(&self) -> u64 {
        self.pinned.as_ref().map_or(0, |pinned| pinned.size() as u64)
    }

    pub fn free(&mut self) {
        self.pinned = None;
    }

    /// Gets ready for waves of up to `bytes` on the host, whose device buffer is free after `event`.
    pub fn prepare(&mut self, context: &Arc<Context>, bytes: u64, event: &Event) -> Result<()> {
        if self.pinned_bytes() < bytes {
            self.free();
            self.pinned = Some(PinnedBuffer::new(context, bytes as usize)?);
        }
        self.stream.wait(event)
    }

    /// Reads a wave's chunks, and queues their upload, decoding and scatter.
    ///
    /// # Safety
    /// `finish` or `abandon` must be called before anything else is done with the memory of the tasks' cuts,
    /// with `buffer` or with this slot.
    pub unsafe fn start(
        &mut self,
        call: &DecodeCall<'_>,
        wave: &Wave,
        buffer: &DeviceBuffer,
    ) -> Result<(), Failure> {
        let stream = &self.stream;
        let pinned = self.pinned.as_mut().ok_or_else(|| Error::internal("a slot has no memory"))?.bytes();
        let pinned = &mut pinned[..(wave.uploaded + wave.tables) as usize];
        let base = buffer.span(0, pinned.len() + (wave.decoded + wave.scratch) as usize);
        let scratch = base + pinned.len() as u64 + wave.decoded;
        let mut directly = None;
        if call.direct {
            // cuFile's reads are not ordered with any stream.
            stream.synchronize()?;
            directly = call.load_directly(wave, buffer);
        }
        let (loaded, first_uploaded) = match directly {
            Some(loaded) => (loaded, wave.uploaded as usize),
            None => (call.load(wave, pinned)?, 0),
        };
        self.work = Work::of(wave, call.tasks, loaded, base);
        let work = &self.work;

        let mut tables = TableWriter { pinned, base, end: wave.uploaded };
        let unpredictions_dev = tables.put(&work.unpredictions.all);
        tables.end = wave.uploaded + wave.unprediction_bytes();
        let streams_dev = tables.put(&work.streams);
        // nvCOMP overwrites these two tables with each item's decoded size and status.
        let made_dev = tables.put(&vec![0u64; work.items.inputs.len()]);
        let statuses_dev = tables.put(&vec![u32::MAX; work.items.inputs.len()]);
        let results = wave.uploaded as usize..tables.end as usize;
        let items = GwItems {
            inputs_dev: tables.put(&work.items.inputs),
            input_bytes_dev: tables.put(&work.items.input_bytes),
            outputs_dev: tables.put(&work.items.outputs),
            output_bytes_dev: made_dev,
            statuses_dev,
        };
        let capacities_dev = tables.put(&work.items.output_bytes);
        let (copies, scatters) = (tables.put_scatters(&work.copies), tables.put_scatters(&work.scatters));
        let uploaded = &tables.pinned[first_uploaded..tables.end as usize];

        // SAFETY: the tables describe the wave's parts of the buffer. The cuts can be written, and the caller
        // leaves them, the buffer and the slot alone until the stream has done this work.
        unsafe {
            stream.start_upload(uploaded, buffer, first_uploaded as u64)?;
            self.inflate(GwInflation {
                streams_dev,
                slices_dev: scratch,
                stream_count: work.streams.len() as u32,
            })?;
            self.unpredict(unpredictions_dev)?;
            self.decompress(call.gpu, wave.route, &items, capacities_dev, scratch..scratch + wave.scratch)?;
            scatter(stream, &work.copies, copies)?;
            call.callers.iter().try_for_each(|event| stream.wait(event))?;
            scatter(stream, &work.scatters, scatters)?;
            if let Some(pinned) = self.pinned.as_mut().filter(|_| !results.is_empty()) {
                stream.start_download(buffer, wave.uploaded, &mut pinned.bytes()[results.clone()])?;
            }
        }
        self.results = results.start;
        Ok(())
    }

    /// # Safety
    /// The conditions are those of `scatter`.
    unsafe fn inflate(&self, inflation: GwInflation) -> Result<()> {
        let (streams, slices) = (u64::from(inflation.stream_count), u64::from(self.work.slices));
        let finders = if slices == 0 { 0 } else { streams.div_ceil(GW_BLOCK_THREADS.into()) };
        let launches =
            [("gw_find_segments", finders), ("gw_decode_segments", slices), ("gw_inflate", streams)];
        launches.into_iter().filter(|&(_, blocks)| blocks > 0).try_for_each(|(kernel, blocks)| {
            // SAFETY: passed on from the caller.
            unsafe { self.stream.launch(kernel, blocks, &mut [argument(&inflation)]) }
        })
    }

    /// # Safety
    /// The conditions are those of `scatter`.
    unsafe fn unpredict(&self, table: u64) -> Result<()> {
        let chunks = &self.work.unpredictions;
        let (count, blocks) = (chunks.all.len() as u32, chunks.blocks.into());
        if count == 0 {
            return Ok(());
        }
        let near = chunks.element_sizes.iter().map(|size| format!("gw_sum_near_{size}"));
        // SAFETY: passed on from the caller.
        unsafe {
            for kernel in ["gw_count_escapes".to_owned()].into_iter().chain(near) {
                self.stream.launch(&kernel, blocks, &mut [argument(&table), argument(&count)])?;
            }
            (0..chunks.far).try_for_each(|turn| {
                self.stream.launch(
                    "gw_sum_far",
                    blocks,
                    &mut [argument(&table), argument(&count), argument(&turn)],
                )
            })
        }
    }

    /// Queues nvCOMP on the wave's items. If nvCOMP wants more scratch space than there is, nothing is
    /// queued, and the statuses stay as failures.
    ///
    /// # Safety
    /// The conditions are those of `scatter`, and the items must have passed their checksums.
    unsafe fn decompress(
        &self,
        gpu: &Gpu,
        route: DecodeRoute,
        items: &GwItems,
        capacities_dev: u64,
        scratch: Range<u64>,
    ) -> Result<()> {
        let sizes = &self.work.items.output_bytes;
        let Some(&largest) = sizes.iter().max() else { return Ok(()) };
        let decompressor = route.nvcomp_codec().and_then(|codec| codec.implementation().gpu().decompressor());
        let Some(decompressor) = decompressor else { return Ok(()) };
        let load = ItemSizes {
            count: sizes.len(),
            largest: largest as usize,
            total: sizes.iter().sum::<u64>() as usize,
        };
        if decompressor.scratch_bytes(gpu, &self.stream, load)? > scratch.end - scratch.start {
            return Ok(());
        }
        // SAFETY: passed on from the caller.
        unsafe { decompressor.decompress(gpu, &self.stream, items, capacities_dev, load.count, scratch) }
    }

    /// Waits for the wave that was started, and notes the outcomes of the tasks that it did not decline.
    pub fn finish(&mut self, wave: &Wave, outcomes: &mut [TaskOutcome]) -> Result<()> {
        self.stream.synchronize()?;
        let (work, Some(pinned)) = (&self.work, &mut self.pinned) else { return Ok(()) };
        let results = &pinned.bytes()[self.results..];
        let word = |offset: usize| bytemuck::pod_read_unaligned::<u32>(&results[offset..][..4]);
        let usual = match wave.route {
            DecodeRoute::Plain => TaskOutcome::Copied,
            DecodeRoute::Segments | DecodeRoute::Stream | DecodeRoute::Predicted { .. } => {
                TaskOutcome::BySegments
            }
            DecodeRoute::Frame { .. } | DecodeRoute::Blocks { .. } => TaskOutcome::ByNvcomp,
            DecodeRoute::Cpu => TaskOutcome::ByCpu,
        };
        work.taken.iter().for_each(|&task| outcomes[task] = usual);
        for (index, &task) in work.owners.iter().enumerate() {
            if usual == TaskOutcome::BySegments {
                let entry = wave.unprediction_bytes() as usize + index * size_of::<GwStream>();
                match word(entry + offset_of!(GwStream, route)) {
                    GW_REFUSED => outcomes[task] = TaskOutcome::Declined,
                    GW_BY_SEGMENTS => {}
                    _ => outcomes[task] = TaskOutcome::AsStream,
                }
            } else {
                let statuses = (work.owners.len() * size_of::<u64>()).next_multiple_of(ALIGNMENT as usize);
                let made = bytemuck::pod_read_unaligned::<u64>(&results[8 * index..][..8]);
                if word(statuses + 4 * index) != 0 || made != work.items.output_bytes[index] {
                    outcomes[task] = TaskOutcome::Declined;
                }
            }
        }
        // A predicted chunk is refused if any of its streams is.
        for (index, &task) in work.unpredictions.owners.iter().enumerate() {
            if word(index * size_of::<GwUnprediction>() + offset_of!(GwUnprediction, route)) == GW_REFUSED {
                outcomes[task] = TaskOutcome::Declined;
            }
        }
        Ok(())
    }

    /// After a failure, waits for whatever is still running.
    pub fn abandon(&self) {
        let _ = self.stream.synchronize();
    }
}

/// Frees pinned memory if there would be more than `memory` once the slots have grown to suit `plan`.
pub(super) fn trim(slots: &mut [Slot], plan: &WavePlan, memory: u64) {
    let needed = |index| if index < plan.slots { plan.host_bytes } else { 0 };
    let grown = slots.iter().enumerate().map(|(index, slot)| slot.pinned_bytes().max(needed(index)));
    if grown.sum::<u64>() > memory {
        let excess =
            slots.iter_mut().enumerate().filter(|(index, slot)| slot.pinned_bytes() > needed(*index));
        excess.for_each(|(_, slot)| slot.free());
    }
}
