//! Keeps the old values of a chunk that gets new ones from being rounded a second time.
//!
//! An encoder rounds a whole chunk. That leaves old values alone only if they lie on the lattice of the
//! present bound. Where they do not, the new values are rounded here, and the encoder takes the chunk as it
//! is. The same is done for a chunk whose new values have several bounds.

use super::{Target, Write};
use crate::buffer::{ChunkPiece, View};
use crate::codec::{ChunkFormat, Rounding};
use crate::error::Result;

/// A piece of a chunk, and the rounding of its elements.
pub(super) type Piece<'p> = (ChunkPiece<'p>, Option<Rounding>);

/// Rounds `elements` in place, and returns the largest change.
fn round(format: &ChunkFormat, elements: &mut [u8]) -> f64 {
    ChunkFormat { statistics: false, ..*format }.process(elements, false).error
}

impl Target {
    /// Returns whether stored values may have been rounded with another bound than new ones are. An earlier
    /// job's values may have been, if a conversion has changed their codec, and another program's may be exact.
    fn may_mix_bounds(&self) -> bool {
        match self.definition.format.rounding {
            Some(Rounding::RelError(_)) => true,
            Some(_) => self.has_earlier_values,
            None => false,
        }
    }

    /// Returns the dataset's format, with the rounding of a piece.
    pub(super) fn format_with(&self, piece: Option<Piece<'_>>) -> ChunkFormat {
        ChunkFormat { rounding: piece.and_then(|piece| piece.1), ..self.definition.format }
    }

    /// Returns whether an encoder may round all of a chunk as `format` says. The chunk consists of `pieces` and of
    /// what it held `before`.
    pub(super) fn is_rounded_alike<'p>(
        &self,
        format: &ChunkFormat,
        mut pieces: impl Iterator<Item = Piece<'p>>,
        before: Option<&[u8]>,
    ) -> bool {
        let is_unchanged = |old: &[u8]| format.rounding.is_none() || round(format, &mut old.to_vec()) == 0.0;
        !self.may_mix_bounds()
            || (pieces.all(|piece| piece.1 == format.rounding) && before.is_none_or(is_unchanged))
    }
}

impl Write<'_> {
    /// Rounds each of a chunk's `pieces` by itself, and lays them in order over what the chunk held `before`. Returns
    /// the chunk's elements, and the most that rounding has changed a value.
    pub(super) fn merge<'p>(
        &mut self,
        format: &ChunkFormat,
        before: Option<Vec<u8>>,
        pieces: impl Iterator<Item = Piece<'p>> + Clone,
    ) -> Result<(Vec<u8>, f64)> {
        let unwritten = || format.fill[..format.element_bytes].repeat(format.elements() as usize);
        let mut elements = before.unwrap_or_else(unwritten);
        let mut bytes = Vec::new();
        self.engine
            .encoder
            .download(&Vec::from_iter(pieces.clone().map(|piece| piece.0.view())), &mut bytes)?;
        let mut rest = &mut bytes[..];
        let mut error = 0f64;
        for (piece, rounding) in pieces {
            let own = rest.split_off_mut(..piece.bytes()).unwrap_or_default();
            error = error.max(round(&ChunkFormat { rounding, ..*format }, own));
            let rounded = View::packed(own, piece.view().shape(), format.element_bytes);
            ChunkPiece::borrowing(piece.first, &rounded).copy_into(&mut elements, &format.shape);
        }
        Ok((elements, error))
    }
}
