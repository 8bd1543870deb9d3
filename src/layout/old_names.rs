//! Names that go once their last users have moved on.

#![allow(dead_code, unused_imports)]

pub(crate) use crate::buffer::View;

pub(crate) mod view {
    pub(crate) use crate::layout::offset_of;
}

impl super::Grid {
    pub fn origin(&self, number: u64) -> super::Dims {
        self.chunk_origin(number)
    }
}
