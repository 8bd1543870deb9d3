//! Finds the parts of an HDF5 file that cannot be copied to another HDF5 file.

use h5::{Class, Kind, Target, Values};

use super::dataset::{Original, damaged, is_stored_as, twin};
use super::links::{InputLink, Links, attribute_names};
use crate::dtype::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::format::copying::{ExactCopy, Omissions, Survey, attribute_path};
use crate::model::attribute::{DIMENSION_IDS, DIMENSION_LIST, REFERENCE_LIST};

/// Turns an error of kind `Invalid` into a refusal of `name`.
fn judge(name: &str, outcome: Result<()>, omissions: &mut Omissions) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Invalid => omissions.refuse(name, error),
        Err(error) => return Err(Error::input(format!("\"{name}\": {error}"))),
        Ok(()) => {}
    }
    Ok(())
}

impl ExactCopy for Links {
    fn suits_pipeline(&self, dataset: &str, dtype: DType) -> Result<bool> {
        let datatype = self.file.open_dataset(dataset)?.datatype()?;
        let is_number = matches!(datatype.class(), Class::Integer | Class::Float | Class::Complex);
        Ok(is_stored_as(&datatype, dtype)? || is_number && datatype.identity()?.is_none())
    }

    /// Our HDF5 lacks some filters that the read pipeline has, and only the pipeline knows the chunks of a set.
    fn can_decode(&self, dataset: &str) -> Result<bool> {
        Ok(self.source.in_parts(dataset)?.is_none()
            && Original::open(&self.file, dataset.as_bytes())?.check_filters().is_ok())
    }

    fn keeps_chunks(&self, dataset: &str) -> Result<bool> {
        Ok(Original::open(&self.file, dataset.as_bytes())?.own_storage()?.is_some())
    }

    fn refuse_uncopyable(&self, survey: &mut Survey) -> Result<()> {
        self.refuse_objects(survey)?;
        let Survey { objects, omissions, .. } = survey;
        for link in &self.all {
            if let Target::Again(info, _) = &link.target
                && let Some(first) = self.first_link(info.identity)
                && omissions.omits(&first.name)
                && !omissions.omits(&link.name)
            {
                omissions.leave_out(&link.name, &format!("a second name of \"{}\"", first.name));
            }
        }
        for link in self.first_links() {
            self.refuse_attributes(link, omissions)?;
        }
        // If a dataset loses its dimension scales, netCDF would look in vain for the dimensions of these
        // numbers.
        for object in objects.iter() {
            if omissions.omits_attribute(&object.source, DIMENSION_LIST)
                && self.file.open(&object.source)?.has_attribute(DIMENSION_IDS)?
            {
                let path = attribute_path(&object.source, DIMENSION_IDS);
                omissions.leave_out(&path, "the numbers of dimensions that are left out");
            }
        }
        // HDF5 would cut a damaged string short at any zeros in it, and report nothing.
        for object in survey.kept() {
            let is_omitted = |attribute: &str| survey.omissions.omits_attribute(&object.source, attribute);
            self.source
                .check_heap(&object.source, is_omitted)
                .map_err(|error| error.in_dataset(&object.name))?;
        }
        Ok(())
    }
}

impl Links {
    /// Refuses the named types and the datasets that HDF5 itself would have to copy, but cannot.
    fn refuse_objects(&self, survey: &mut Survey) -> Result<()> {
        let mut referring = Vec::new();
        for link in self.first_links() {
            let outcome = self.check_object(link, survey);
            if outcome == Ok(true) {
                referring.push(link);
            }
            judge(&link.name, outcome.map(drop), &mut survey.omissions)?;
        }
        // References are judged last, and again after each refusal, since that may take away their targets.
        let omissions = &mut survey.omissions;
        while let Some((link, error)) = (referring.iter().filter(|link| !omissions.omits(&link.name)))
            .find_map(|link| Some((link, self.check_referring(link, omissions).err()?)))
        {
            judge(&link.name, Err(error), omissions)?;
        }
        Ok(())
    }

    /// Checks that an object's type and filters can be copied. Returns whether the object is a copied dataset
    /// with references.
    fn check_object(&self, link: &InputLink, survey: &Survey) -> Result<bool> {
        match link.kind() {
            Some(Kind::Datatype) => twin(&self.file.open(&link.path)?.to_datatype()?).map(|_| false),
            Some(Kind::Dataset) if link.surveyed(survey).is_none_or(|object| object.transfer.is_none()) => {
                let original = Original::open(&self.file, &link.path)?;
                original.check_filters()?;
                Ok(twin(&original.dataset.datatype()?)?.contains(|part| part.class() == Class::Reference)?)
            }
            _ => Ok(false),
        }
    }

    fn check_referring(&self, link: &InputLink, omissions: &Omissions) -> Result<()> {
        let original = Original::open(&self.file, &link.path)?;
        let datatype = twin(&original.dataset.datatype()?)?;
        if let Some(mut fill) = original.properties.fill_value(&datatype).map_err(damaged)?
            && fill.visit_references(|_| Ok::<_, Error>(false))?.contains(&false)
        {
            return Err(Error::invalid("its fill value is a reference"));
        }
        original.visit(&datatype, |_, values| self.check_references(values, omissions))
    }

    fn check_references(&self, mut values: Values, omissions: &Omissions) -> Result<()> {
        let is_kept = |reference: &mut [u8]| Ok::<_, Error>(self.follow(reference, omissions).is_some());
        match values.visit_references(is_kept)?.contains(&false) {
            true => Err(Error::invalid("it refers to an object that is left out, or was deleted")),
            false => Ok(()),
        }
    }

    fn refuse_attributes(&self, link: &InputLink, omissions: &mut Omissions) -> Result<()> {
        let object = self.file.open(&link.path)?;
        for name in attribute_names(&object)? {
            let path = attribute_path(&link.name, &String::from_utf8_lossy(&name));
            if omissions.omits(&link.name) || omissions.excludes(&path) {
                continue;
            }
            let check = || {
                let attribute = object.open_attribute(&name)?;
                let values = attribute.read(&twin(&attribute.datatype()?)?).map_err(damaged)?;
                // A dimension scale keeps a stale entry in the list of its users when one of them is deleted.
                if name == REFERENCE_LIST.as_bytes() {
                    Ok(())
                } else {
                    self.check_references(values, omissions)
                }
            };
            judge(&path, check(), omissions)?;
        }
        Ok(())
    }
}
