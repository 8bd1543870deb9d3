//! This belongs beside `Definition`.

use crate::buffer::BlockRules;
use crate::model::definition::{Definition, Kind};

impl<'d> From<&'d Definition> for BlockRules<'d> {
    fn from(definition: &'d Definition) -> Self {
        Self { dtype: definition.dtype, grid: &definition.grid, has_rows: definition.kind == Kind::Particles }
    }
}
