//! Keeps the old values of a chunk that gets new ones from being rounded a second time.
//!
//! An encoder rounds a whole chunk. That leaves old values alone only if they lie on the lattice of the
//! present bound. Where they do not, the new values are rounded here, and the encoder takes the chunk as it
//! is. The same is done for a chunk whose new values have several bounds.

use super::{Array, Target, Write};
use crate::buffer::View;
use crate::codec::{ChunkFormat, Rounding};
use crate::error::Result;
use crate::layout::{BlockPiece, Dims};

/// The elements of a whole chunk, of which only the new ones have been rounded.
pub(super) struct Merged {
    pub elements: Vec<u8>,
    /// The most that rounding has changed a new value.
    pub error: f64,
}

impl Target {
    /// Returns whether stored values may have been rounded with another bound than new ones are. An earlier
    /// job's values may have been, if a conversion has changed their codec, and another program's may be exact.
    pub(super) fn may_mix_bounds(&self) -> bool {
        match self.definition.format.rounding {
            Some(Rounding::RelError(_)) => true,
            Some(_) => self.has_earlier_values,
            None => false,
        }
    }
}

/// Rounds `elements` in place, and returns the largest change.
pub(super) fn round(format: &ChunkFormat, elements: &mut [u8]) -> f64 {
    ChunkFormat { statistics: false, ..*format }.process(elements, false).error
}

impl Write<'_> {
    /// Returns a border chunk with its new values rounded, or None if the encoder may round all of it with
    /// `format`, which is that of the first piece. The chunk consists of what it held `before`, and of `views`
    /// with their positions, one for each of its `pieces`.
    pub(super) fn merge(
        &mut self,
        array: &Array<'_>,
        format: &ChunkFormat,
        pieces: &[BlockPiece],
        before: Option<&[u8]>,
        views: &[(Dims, View<'_>)],
    ) -> Result<Option<Merged>> {
        let target = &self.targets[array.dataset];
        let format_of = |piece: &BlockPiece| target.format_at(format, &piece.region);
        if !target.may_mix_bounds() {
            return Ok(None);
        }
        let has_one_bound = pieces.iter().all(|piece| format_of(piece).rounding == format.rounding);
        if has_one_bound && format.rounding.is_none() {
            return Ok(None);
        }
        // The old tail of particles is rank 0's first block. It is in host memory on every rank.
        let is_old = |piece: &BlockPiece| array.has_old_tail() && (piece.rank, piece.block) == (0, 0);
        let tail = pieces.iter().position(is_old);
        let mut old = before.unwrap_or_default().to_vec();
        if let Some(tail) = tail {
            views[tail].1.append_to(&mut old);
        }
        if has_one_bound && round(format, &mut old) == 0.0 {
            return Ok(None);
        }

        let unwritten = || format.fill[..format.element_bytes].repeat(format.elements() as usize);
        let mut merged = Merged { elements: before.map_or_else(unwritten, <[u8]>::to_vec), error: 0.0 };
        let mut bytes = old;
        for (index, (position, view)) in views.iter().enumerate() {
            bytes.clear();
            self.engine.encoder.download(&[*view], &mut bytes)?;
            if Some(index) != tail {
                merged.error = merged.error.max(round(&format_of(&pieces[index]), &mut bytes));
            }
            let packed = View::packed(&bytes, view.shape(), format.element_bytes);
            packed.copy_into(&mut merged.elements, &format.shape, position);
        }
        Ok(Some(merged))
    }
}
