//! Copies strided views into a new dense array in the same kind of memory.

use std::alloc::{Layout, alloc_zeroed};

use bytesize::ByteSize;
use rayon::prelude::*;

use super::grains::{in_elements, in_grains};
use super::host_copy;
use super::view::View;
use crate::cuda::abi::GW_REPACK_GRAINS;
use crate::cuda::{DeviceBuffer, Gpu, Memory, argument};
use crate::error::{Error, Result};
use crate::layout::{Fate, StridedCopy, Strides};
use crate::system::calls::prefer_huge_pages;
use crate::system::pool::Lease;

/// The most bytes that one host thread copies at a time.
const HOST_PART_BYTES: u64 = 2 << 20;
/// The most bytes of one copy on the GPU, whose kernel counts in 32 bits.
const DEVICE_PART_BYTES: u64 = 1 << 30;

/// A view, and the place of its elements in a packed array.
#[derive(Clone, Copy, Debug)]
pub struct PackPiece<'a> {
    pub from: View<'a>,
    /// The index in the packed array of the view's first element.
    pub offset: u64,
    /// The distance in the packed array between neighbours along each axis of the view, in elements.
    pub strides: Strides,
}

/// A dense array in host or device memory. Elements that no piece gave have any value.
pub struct PackedArray {
    address: u64,
    _on_host: Vec<u128>,
    _on_device: Option<Lease<DeviceBuffer>>,
}

impl PackedArray {
    /// Returns the address of the first element, which is valid until the array is dropped.
    pub fn address(&self) -> u64 {
        self.address
    }
}

/// Pieces that are known to fit their array.
pub(crate) struct Packing<'p> {
    pieces: Vec<&'p PackPiece<'p>>,
    narrows: bool,
    /// The size of an element in the views.
    from_bytes: usize,
    /// The size of an element in the packed array.
    to_bytes: usize,
    array_bytes: u64,
    pub memory: Memory,
}

impl PackPiece<'_> {
    fn lies_within(&self, elements: u64) -> bool {
        let (mut lowest, mut highest) = (i128::from(self.offset), i128::from(self.offset));
        for (&length, &stride) in self.from.shape().iter().zip(&self.strides) {
            let reach = i128::from(length - 1) * i128::from(stride);
            lowest += reach.min(0);
            highest += reach.max(0);
        }
        self.strides.len() == self.from.shape().len() && lowest >= 0 && highest < elements.into()
    }
}

impl<'p> Packing<'p> {
    pub fn new(elements: u64, pieces: &'p [PackPiece<'p>], narrows: bool) -> Result<Self> {
        let with_elements: Vec<_> = pieces.iter().filter(|piece| piece.from.bytes() > 0).collect();
        let kind_of = |piece: &PackPiece<'_>| (piece.from.memory(), piece.from.element_bytes());
        let first = with_elements.first().copied().or(pieces.first());
        let (memory, from_bytes) = first.map_or((Memory::Host, size_of::<f64>()), kind_of);
        let suits =
            |piece: &&PackPiece<'_>| kind_of(piece) == (memory, from_bytes) && piece.lies_within(elements);
        let to_bytes = if narrows { size_of::<f32>() } else { from_bytes };
        let is_sound = with_elements.iter().all(suits) && (!narrows || from_bytes == size_of::<f64>());
        let array_bytes = elements.checked_mul(to_bytes as u64).filter(|&bytes| is_sound && bytes < 1 << 60);
        let array_bytes =
            array_bytes.ok_or_else(|| Error::internal("the pieces do not suit their packed array"))?;
        Ok(Self { pieces: with_elements, narrows, from_bytes, to_bytes, array_bytes, memory })
    }

    /// Returns the copies to an array at `address`, each of which reads at most `most_bytes`.
    fn copies(&self, address: u64, most_bytes: u64) -> Vec<StridedCopy> {
        let most_elements = most_bytes / self.from_bytes as u64;
        let fate =
            |copy: &StridedCopy| if copy.elements() > most_elements { Fate::Halve } else { Fate::Keep };
        let mut copies = Vec::new();
        for PackPiece { from, offset, strides } in &self.pieces {
            // The stride along an axis of length 1 means nothing, and may be any number.
            let strides: Strides =
                strides.iter().map(|stride| stride.wrapping_mul(self.to_bytes as i64)).collect();
            copies.extend(from.copy_to(address + offset * self.to_bytes as u64, &strides).divide(fate));
        }
        copies
    }

    pub fn on_host(&self, threads: Option<&rayon::ThreadPool>) -> Result<PackedArray> {
        assert_eq!(self.memory, Memory::Host);
        let mut array = zeroed(self.array_bytes)?;
        prefer_huge_pages(&mut array);
        let address = array.as_mut_ptr() as u64;
        let copies = self.copies(address, HOST_PART_BYTES);
        // SAFETY: each copy reads a view on the host, and writes its own elements of the array.
        let make = |copy: &StridedCopy| unsafe {
            if self.narrows { host_copy::narrow(copy) } else { host_copy::copy(copy, self.from_bytes) }
        };
        match threads.filter(|_| self.array_bytes > HOST_PART_BYTES) {
            Some(threads) => threads.install(|| copies.par_iter().for_each(make)),
            None => copies.iter().for_each(make),
        }
        Ok(PackedArray { address, _on_host: array, _on_device: None })
    }

    pub fn on_device(&self, gpu: &Gpu) -> Result<PackedArray> {
        assert_eq!(self.memory, Memory::Device);
        let array = gpu.take_beside_batches(self.array_bytes)?;
        // After a failure too, no kernel may be left reading the views.
        let queued = self.queue(gpu, array.address());
        queued.and(gpu.stream.synchronize())?;
        Ok(PackedArray { address: array.address(), _on_host: Vec::new(), _on_device: Some(array) })
    }

    fn queue(&self, gpu: &Gpu, address: u64) -> Result<()> {
        let describe = |copy: &StridedCopy| match self.narrows {
            true => in_elements(copy, self.from_bytes),
            false => in_grains(copy, self.from_bytes, |widest| widest),
        };
        let copies: Vec<_> = self.copies(address, DEVICE_PART_BYTES).iter().map(describe).collect();
        let mut first_blocks = Vec::with_capacity(copies.len());
        let mut blocks = 0;
        for copy in &copies {
            first_blocks.push(u32::try_from(blocks).map_err(Error::internal)?);
            blocks += copy.grains.div_ceil(GW_REPACK_GRAINS.into());
        }
        if blocks == 0 {
            return Ok(());
        }
        let tables = [gpu.upload(&copies)?, gpu.upload(&first_blocks)?];
        let [copies_dev, first_blocks_dev] = tables.each_ref().map(|table| table.address());
        let count = copies.len() as u32;
        let narrows = u32::from(self.narrows);
        let arguments =
            &mut [argument(&copies_dev), argument(&first_blocks_dev), argument(&count), argument(&narrows)];
        // SAFETY: each copy reads a view on the device, and writes elements of the array. Buffers that go back
        // to the pool are only reused by later work on this stream.
        unsafe { gpu.stream.launch("gw_repack", blocks, arguments) }
    }
}

/// Allocates zeros without touching their pages, and fails if there is no memory for them.
fn zeroed(bytes: u64) -> Result<Vec<u128>> {
    let length = (bytes as usize).div_ceil(size_of::<u128>()).max(1);
    let layout = Layout::array::<u128>(length).map_err(Error::internal)?;
    // SAFETY: the layout is not empty.
    let start = unsafe { alloc_zeroed(layout) };
    if start.is_null() {
        return Err(Error::io("copy an array", format!("there is no memory for its {}", ByteSize(bytes))));
    }
    // SAFETY: the global allocator has made this many initialised elements.
    Ok(unsafe { Vec::from_raw_parts(start.cast(), length, length) })
}
