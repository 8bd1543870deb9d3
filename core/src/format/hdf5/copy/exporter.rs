//! Lists an HDF5 file's objects for a conversion.

use std::path::PathBuf;

use h5::Kind;

use super::elsewhere;
use super::links::{InputLink, Links, NOT_UTF8};
use crate::error::Result;
use crate::format::copying::{Exporter, InputObject, LinkFault, Omissions, Survey, attribute_path};

const USER_BLOCK: &str = "(user block)";

impl Exporter for Links {
    fn objects(&self, translated_to: Option<&str>, omissions: &mut Omissions) -> Result<Vec<InputObject>> {
        if self.file.properties()?.user_block()? > 0 {
            omissions.refuse(USER_BLOCK, "the bytes before HDF5's own, which the output has no room for");
        }
        match translated_to {
            Some(format) => {
                self.all.iter().try_for_each(|link| self.refuse_untranslatable(link, format, omissions))?
            }
            // An exact copy keeps all comments but the root's, in which gpuwrite records itself as the
            // writer.
            None => self.refuse_comment(&self.all[0], omissions)?,
        }
        let mut objects = Vec::new();
        for link in self.all.iter().filter(|link| link.is_utf8() && !omissions.omits(&link.name)) {
            if let Some(kind @ (Kind::Group | Kind::Dataset)) = link.kind() {
                objects.push(InputObject::new(&link.name, kind == Kind::Group));
            }
        }
        Ok(objects)
    }

    fn other_files(&self, survey: &mut Survey) -> Result<Vec<(String, PathBuf)>> {
        elsewhere::other_files(self, &mut survey.omissions)
    }

    fn first_name(&self, name: &str) -> Option<&str> {
        Some(&self.first_link(self.file.open(name).ok()?.info().ok()?.identity)?.name)
    }

    /// The reader lists a `CLASS` attribute unless that attribute marks a dimension scale.
    fn is_scale(&self, object: &InputObject) -> bool {
        self.file.open(&object.source).and_then(|found| found.has_attribute("CLASS")) == Ok(true)
            && object.attributes.iter().all(|found| found.name() != "CLASS")
    }

    fn is_netcdf(&self, objects: &[InputObject]) -> bool {
        self.file.has_attribute("_NCProperties") == Ok(true)
            || objects.iter().any(|object| object.dimensions.iter().any(Option::is_some))
    }

    fn netcdf_faults(&self) -> Result<Vec<(&str, Option<LinkFault>)>> {
        let fault = |link: &InputLink| -> Result<_> {
            if !link.is_utf8() {
                return Ok(Some(LinkFault { path: link.name.clone(), what: NOT_UTF8 }));
            }
            let Some(fault) = self.source.netcdf_fault(&link.name)? else { return Ok(None) };
            // A second link to an object has no attributes of its own to leave out.
            let path = match fault.attribute {
                Some(attribute) if link.kind().is_some() => attribute_path(&link.name, attribute),
                _ => link.name.clone(),
            };
            Ok(Some(LinkFault { path, what: fault.what }))
        };
        self.all[1..].iter().map(|link| Ok((&link.name[..], fault(link)?))).collect()
    }
}
