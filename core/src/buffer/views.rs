//! Compact forms of many views. The boxes of an AMR level differ in their addresses and in little else, and the
//! solver waits while they are described.

use super::view::View;
use crate::cuda::Memory;

/// The number of layouts that a list finds again. Others are stored once more.
const REMEMBERED: usize = 64;

/// Views of one element size. Those with the same shape and strides share one layout.
pub(crate) struct Views<'a> {
    /// The first view that had each layout.
    layouts: Vec<View<'a>>,
    /// Each view's address, and the index of its layout.
    places: Vec<(u64, usize)>,
    /// The index of the latest layout for each hash of a shape.
    recent: [u32; REMEMBERED],
}

impl Default for Views<'_> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<'a> Views<'a> {
    pub fn with_capacity(count: usize) -> Self {
        Self { layouts: Vec::new(), places: Vec::with_capacity(count), recent: [0; REMEMBERED] }
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// # Safety
    /// The conditions are those of [`View::new`].
    #[inline]
    pub(super) unsafe fn push(
        &mut self,
        address: u64,
        shape: &[u64],
        strides: &[i64],
        element_bytes: usize,
        memory: Memory,
    ) {
        let hash =
            shape.iter().fold(0u64, |hash, &length| (hash ^ length).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let recent = &mut self.recent[(hash >> (u64::BITS - REMEMBERED.ilog2())) as usize];
        let is_same = |known: &View<'_>| {
            known.has_layout(shape, strides)
                && (known.element_bytes(), known.memory()) == (element_bytes, memory)
        };
        let mut layout = *recent as usize;
        if !self.layouts.get(layout).is_some_and(is_same) {
            layout = self.layouts.len();
            *recent = layout as u32;
            let shape = shape.iter().copied().collect();
            let strides = strides.iter().copied().collect();
            // SAFETY: passed on from the caller.
            self.layouts.push(unsafe { View::new(address, shape, strides, element_bytes, memory) });
        }
        self.places.push((address, layout));
    }

    /// Adds a view that differs from the last one only in its address.
    ///
    /// # Safety
    /// The conditions are those of [`View::new`].
    #[inline]
    pub(super) unsafe fn push_like_last(&mut self, address: u64) {
        self.places.push((address, self.places[self.len() - 1].1));
    }

    #[inline]
    pub fn get(&self, index: usize) -> View<'a> {
        let (address, layout) = self.places[index];
        // SAFETY: the view was pushed with this address and this layout.
        unsafe { self.layouts[layout].moved_to(address) }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = View<'a>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Returns a view as a piece of a chunk. See [`ChunkPiece::first`].
    #[inline]
    pub fn as_piece(&self, index: usize, first: u64) -> ChunkPiece<'_> {
        let (address, layout) = self.places[index];
        ChunkPiece { first, elements: PieceView::Like(address, &self.layouts[layout]) }
    }
}

/// A view that is a part of a chunk.
#[derive(Clone, Debug)]
pub struct ChunkPiece<'a> {
    /// The number of the chunk's elements that come before the piece's first one, in C order.
    pub first: u64,
    elements: PieceView<'a>,
}

#[derive(Clone, Debug)]
enum PieceView<'a> {
    /// The piece's address, and a view that differs from the piece's own at most in that address.
    Like(u64, &'a View<'a>),
    Own(Box<View<'a>>),
}

impl<'a> ChunkPiece<'a> {
    pub(crate) fn new(first: u64, view: View<'a>) -> Self {
        Self { first, elements: PieceView::Own(Box::new(view)) }
    }

    pub(crate) fn borrowing(first: u64, view: &'a View<'a>) -> Self {
        Self { first, elements: PieceView::Like(view.address(), view) }
    }

    /// Works like `clone`, but never allocates.
    #[inline]
    pub(crate) fn borrowed(&self) -> ChunkPiece<'_> {
        ChunkPiece { first: self.first, elements: PieceView::Like(self.address(), self.layout()) }
    }

    #[inline]
    pub(super) fn address(&self) -> u64 {
        match &self.elements {
            PieceView::Like(address, _) => *address,
            PieceView::Own(view) => view.address(),
        }
    }

    /// Returns a view that differs from the piece's own at most in its address.
    #[inline]
    pub(super) fn layout(&self) -> &View<'a> {
        match &self.elements {
            PieceView::Like(_, view) => view,
            PieceView::Own(view) => view,
        }
    }

    pub(crate) fn view(&self) -> View<'a> {
        // SAFETY: the piece was made from a view with this address and this layout.
        unsafe { self.layout().moved_to(self.address()) }
    }

    pub(crate) fn view_mut(&mut self) -> &mut View<'a> {
        *self = Self::new(self.first, self.view());
        let PieceView::Own(view) = &mut self.elements else { unreachable!("a new piece owns its view") };
        view
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.layout().bytes()
    }

    #[inline]
    pub(crate) fn is_on_device(&self) -> bool {
        self.layout().is_on_device()
    }

    /// Copies the piece, which must be in host memory, to its place in a `chunk` of this `shape`.
    pub(crate) fn copy_into(&self, chunk: &mut [u8], shape: &[u64]) {
        self.view().copy_into(&mut chunk[self.first as usize * self.layout().element_bytes()..], shape, &[]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_view_keeps_its_own_layout_among_many() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut any = |_| {
            let shape = [(); 3].map(|()| random.u64(1..7));
            let memory = if random.bool() { Memory::Host } else { Memory::Device };
            (random.u64(..), shape, [400, 4 * random.i64(10..12), 4], memory)
        };
        let given = Vec::from_iter((0..20_000).map(&mut any));
        let mut views = Views::default();
        for (address, shape, strides, memory) in &given {
            // SAFETY: no element is read.
            unsafe { views.push(*address, shape, strides, 4, *memory) };
        }
        assert!(views.layouts.len() < given.len());
        for (index, (address, shape, strides, memory)) in given.into_iter().enumerate() {
            for view in [views.get(index), views.as_piece(index, 0).view()] {
                let found = (view.address(), view.shape().to_vec(), view.strides().to_vec(), view.memory());
                assert_eq!(found, (address, shape.to_vec(), strides.to_vec(), memory));
            }
        }
    }
}
