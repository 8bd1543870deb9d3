//! The part of a chunk that one destination takes.

use std::marker::PhantomData;
use std::ops::Range;

use super::host_copy;
use super::host_copy::Elements;
use crate::cuda::Memory;
use crate::layout::{CopyAxis, Fate, StridedCopy};

/// Elements that go from a decoded chunk to a destination. They can be written in the destination for as long
/// as `'a`, since each method makes only cuts of the same elements or of fewer.
///
/// The type cannot tell whether two cuts share an element. Threads may write cuts at once only if they are
/// from different chunks or destinations, which is how the decoders divide their work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut<'a> {
    /// The copy from an offset in the decoded chunk to an address in the destination.
    copy: StridedCopy,
    element_bytes: u8,
    memory: Memory,
    destination: PhantomData<&'a mut [u8]>,
}

/// Calls `host_copy::$function::<N>` for elements of `$bytes` bytes.
macro_rules! by_size {
    ($bytes:expr, $function:ident($($argument:expr),*)) => {
        match $bytes {
            1 => host_copy::$function::<1>($($argument),*),
            2 => host_copy::$function::<2>($($argument),*),
            4 => host_copy::$function::<4>($($argument),*),
            8 => host_copy::$function::<8>($($argument),*),
            16 => host_copy::$function::<16>($($argument),*),
            other => unreachable!("no type has {other} bytes"),
        }
    };
}

impl<'a> Cut<'a> {
    /// # Safety
    /// The elements that `copy` reaches in the destination must be writable in `memory`, and used by nothing
    /// but this read, for as long as `'a`. No `from` stride may be negative.
    pub(super) unsafe fn new(copy: StridedCopy, element_bytes: usize, memory: Memory) -> Self {
        Self { copy, element_bytes: element_bytes as u8, memory, destination: PhantomData }
    }

    /// Returns the cut that takes a whole chunk to `slice`.
    pub fn of_slice(slice: &'a mut [u8], element_bytes: usize) -> Self {
        let size = element_bytes as i64;
        let axis = CopyAxis { length: (slice.len() / element_bytes) as u64, from: size, to: size };
        // SAFETY: the axis reaches only elements of the borrowed slice.
        unsafe {
            Self::new(StridedCopy::new(0, slice.as_mut_ptr() as u64, [axis]), element_bytes, Memory::Host)
        }
    }

    pub fn element_bytes(&self) -> usize {
        self.element_bytes.into()
    }

    /// Returns the size of the cut's elements, without any gaps between them.
    pub fn bytes(&self) -> u64 {
        self.copy.elements() * u64::from(self.element_bytes)
    }

    /// Returns the cut in parts of at most `most` elements.
    pub fn split(self, most: u64) -> impl Iterator<Item = Self> {
        let parts =
            self.copy.divide(move |part| if part.elements() > most { Fate::Halve } else { Fate::Keep });
        parts.map(move |copy| Self { copy, ..self })
    }

    /// Returns the cut in parts that each span at most `most` bytes of the chunk, with no gap over `gap`.
    /// Each part comes after its span, from whose start its offsets count.
    pub fn dense_parts(self, most: u64, gap: u64) -> impl Iterator<Item = (Range<u64>, Self)> {
        let size = self.element_bytes();
        let parts = self.copy.divide(move |part| match part.span(size) {
            span if span.end - span.start > most || part.widest_gap(size) > gap => Fate::Halve,
            _ => Fate::Keep,
        });
        parts.map(move |part| (part.span(size), Self { copy: StridedCopy { from: 0, ..part }, ..self }))
    }

    /// See [`StridedCopy::within`].
    pub fn within(self, bytes: Range<u64>) -> impl Iterator<Item = Self> {
        self.copy.within(bytes, self.element_bytes()).map(move |copy| Self { copy, ..self })
    }

    /// Returns the cut that takes one plane of a shuffled chunk to this `byte` of each element.
    pub fn of_plane(self, byte: usize) -> Self {
        assert!(byte < self.element_bytes());
        let size = i64::from(self.element_bytes);
        let axes = self.copy.axes.into_iter().map(|axis| CopyAxis { from: axis.from / size, ..axis });
        let copy = StridedCopy::new(self.copy.from / size as u64, self.copy.to + byte as u64, axes);
        Self { copy, element_bytes: 1, ..self }
    }

    /// Returns the copy for a kernel to make from a chunk of `bytes`, whose elements have `element_bytes`.
    pub fn on_device(&self, bytes: u64, element_bytes: usize) -> &StridedCopy {
        assert_eq!((self.memory, self.element_bytes()), (Memory::Device, element_bytes));
        assert!(self.copy.span(element_bytes).end <= bytes);
        &self.copy
    }

    fn on_host(&self) -> &StridedCopy {
        assert_eq!(self.memory, Memory::Host);
        &self.copy
    }

    /// Copies the cut's elements from `chunk` to the destination, which must be on the host.
    pub fn scatter(&self, chunk: &Elements<'_>) {
        let copy = self.on_host();
        // SAFETY: a cut's elements can be written.
        unsafe { by_size!(self.element_bytes, scatter(chunk, copy)) }
    }

    /// Sets the cut's elements, which must be on the host, to the first element of `pattern`.
    pub fn fill(&self, pattern: &[u8; 16]) {
        let copy = self.on_host();
        // SAFETY: a cut's elements can be written.
        unsafe { by_size!(self.element_bytes, fill(pattern, copy)) }
    }

    /// Calls `write` with the cut's elements, which must be on the host, if they are contiguous on both
    /// sides.
    pub fn with_contiguous<T>(&self, write: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
        let (bytes, []) = self.on_host().runs(self.element_bytes()) else { return None };
        // SAFETY: the cut is one run of this many bytes, which can be written.
        Some(write(unsafe { std::slice::from_raw_parts_mut(self.copy.to as *mut u8, bytes as usize) }))
    }
}
