//! The setting `predictor`. Users give it beside a codec, and a stored dataset has one codec for both.

use crate::codec::Codec;
use crate::error::{Error, Result};

impl Codec {
    /// Returns the codec that is stored for a user's choice of codec and predictor.
    #[doc(hidden)]
    pub fn with_predictor(self, predictor: bool) -> Result<Self> {
        match self {
            _ if !predictor => Ok(self),
            Self::Deflate | Self::Predictor => Ok(Self::Predictor),
            other => Err(Error::invalid(format!(
                "the predictor works only with codec \"deflate\", not {:?}; remove one of the two",
                other.name()
            ))),
        }
    }

    /// Returns the codec and the setting `predictor` with which a user asks for this stored codec.
    #[doc(hidden)]
    pub fn as_chosen(self) -> (Self, bool) {
        if self == Self::Predictor { (Self::Deflate, true) } else { (self, false) }
    }
}
