//! What `convert` needs of a format. docs/convert.md says what becomes of each thing in a file.
//!
//! Everything here runs on rank 0. The input's [`Exporter`] lists the objects for a [`Survey`] (`survey`).
//! The output's [`ImportFormat`] says what it cannot hold, and those things become [`Omissions`]
//! (`omissions`). Each large array of numbers gets a [`Transfer`] (`transfer`), and goes through the read and
//! write pipelines. The open output's [`Importer`] creates all the rest.
//!
//! Objects are usually *translated*: only what the survey describes reaches the output. Between two files of
//! one format, an [`ExactCopy`] can also keep what the survey cannot describe, such as links and references.

mod omissions;
mod survey;
mod transfer;

use std::any::Any;
use std::path::PathBuf;

pub use self::omissions::Omissions;
pub use self::omissions::attribute_path;
pub use self::omissions::composed;
pub use self::survey::InputObject;
pub use self::survey::NOT_A_COORDINATE;
pub use self::survey::Survey;
pub use self::transfer::Remedy;
pub use self::transfer::Transfer;
use super::reading::{Description, StoredAttribute};
use crate::codec::Codec;
use crate::dtype::DType;
use crate::error::Result;
use crate::model::attribute::Attribute;

/// A dataset of fewer bytes than this gains nothing from compression, and is more likely a setting than data.
pub const SMALL: u64 = 1 << 10;

/// The names of the element types that are translated, although they are not plain numbers. `CHAR` is
/// netCDF's text type, which has one byte in each element.
pub const BOOL: &str = "bool";
pub const STRING: &str = "string";
pub const CHAR: &str = "char";

/// Returns the bytes of a dataset of `CHAR`.
pub(crate) fn characters(texts: &[Vec<u8>]) -> impl Iterator<Item = u8> {
    texts.iter().map(|text| text.first().copied().unwrap_or(0))
}

/// The input of a conversion, as far as only its format can describe it.
pub trait Exporter: Any + Send + Sync {
    /// Lists the groups and datasets, each after the group that contains it, and refuses what else the input
    /// holds. `translated_to` is the name of the output's format, unless the copy is exact.
    fn objects(&self, translated_to: Option<&str>, omissions: &mut Omissions) -> Result<Vec<InputObject>>;

    /// Returns every path at which the input may keep values or objects, each with the name that leads there.
    fn other_files(&self, survey: &mut Survey) -> Result<Vec<(String, PathBuf)>>;

    /// Follows any links in `name`, and returns the first name of the object that they lead to.
    fn first_name(&self, _name: &str) -> Option<&str> {
        None
    }

    /// Returns whether `object`, whose attributes have been read, is a dimension scale.
    fn is_scale(&self, _object: &InputObject) -> bool {
        false
    }

    /// Returns whether the input is netCDF, which stores every number as a list, but shows a single number
    /// as a scalar.
    fn is_netcdf(&self, _objects: &[InputObject]) -> bool {
        false
    }

    /// Returns the name of each link below the root, with any reason of the format's why netCDF's library
    /// could not open that link.
    fn netcdf_faults(&self) -> Result<Vec<(&str, Option<LinkFault>)>> {
        Ok(Vec::new())
    }

    /// Returns an attribute in the type that its writer meant, if the format has lost that type.
    fn retyped(&self, _object: &InputObject, _attribute: &StoredAttribute) -> Option<Attribute> {
        None
    }
}

/// A reason why netCDF's library cannot open a link.
pub struct LinkFault {
    /// The link or the attribute that has to be left out.
    pub path: String,
    pub what: &'static str,
}

/// An input that the output's own format copies without translation.
pub trait ExactCopy {
    /// Returns whether reading `dataset` as `dtype` loses nothing of its type but the byte order.
    fn suits_pipeline(&self, dataset: &str, dtype: DType) -> Result<bool>;

    /// Returns whether the values of `dataset` can be copied without the read pipeline.
    fn can_decode(&self, dataset: &str) -> Result<bool>;

    /// Returns whether the chunks of `dataset` are copied as they are stored, if it has no transfer.
    fn keeps_chunks(&self, dataset: &str) -> Result<bool>;

    /// Refuses what cannot be copied, and fails if something that is to be copied is damaged. The transfers
    /// must have been chosen.
    fn refuse_uncopyable(&self, survey: &mut Survey) -> Result<()>;
}

/// What a format can take from an input. The checks fail with the reason why the format cannot hold a thing.
pub trait ImportFormat {
    /// Returns the format's name, for messages.
    fn name(&self) -> &'static str;

    /// Returns whether an output of this format is a directory.
    fn is_directory(&self) -> bool {
        false
    }

    /// Describes the filter pipeline that the format stores for `codec`.
    fn describe_filters(&self, codec: Codec) -> String;

    /// Returns `input` as an exact copy, if it needs no translation to this format.
    fn exact_copy<'i>(&self, _input: &'i dyn Exporter) -> Option<&'i dyn ExactCopy> {
        None
    }

    /// Gives the objects the names and shapes that they need in this format, before anything is checked.
    fn adapt(&self, _survey: &mut Survey) {}

    fn check_object(&self, _object: &InputObject) -> Result<()> {
        Ok(())
    }

    /// Returns whether the format has the type of a dataset that is read as numbers, but holds neither plain
    /// numbers nor booleans.
    fn has_type_of(&self, _dataset: &Description) -> bool {
        false
    }

    fn check_strings(&self, _strings: &[String]) -> Result<()> {
        Ok(())
    }

    /// Checks an attribute, and warns if it has to change its form. `path` names the attribute in warnings.
    fn check_attribute(&self, path: &str, attribute: &StoredAttribute) -> Result<()>;

    /// Refuses the objects and attributes that pass their own checks, but conflict with others.
    fn refuse_conflicts(&self, _survey: &mut Survey) {}
}

/// An open output, which creates the surveyed objects that are not left out.
pub trait Importer {
    /// Does the work that comes before the file adopts the datasets of the transfers.
    fn prepare_import(&mut self, _survey: &Survey) -> Result<()> {
        Ok(())
    }

    /// Does the work that has to wait until the file has adopted the datasets of the transfers.
    fn complete_import(&mut self, survey: &Survey) -> Result<()>;
}
