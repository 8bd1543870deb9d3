//! Finds what the output cannot hold, if the input has to be translated and not copied exactly.

use super::planner::Planner;
use gpuwrite_core::error::{Error, Result};
use gpuwrite_core::format::copying::{BOOL, CHAR, InputObject, STRING, Survey, attribute_path};
use gpuwrite_core::layout::{MAX_DIMS, checked_shape};
use gpuwrite_core::model::paths::object_path;

impl Planner<'_> {
    pub(super) fn refuse_untranslatable(&self, survey: &mut Survey) {
        let Survey { objects, omissions, .. } = survey;
        for object in objects.iter() {
            if omissions.omits(&object.source) {
                continue;
            }
            if let Err(why) = self.check_object(object) {
                omissions.refuse(&object.source, why.message());
                continue;
            }
            for attribute in &object.attributes {
                let path = attribute_path(&object.source, attribute.name());
                if !omissions.excludes(&path)
                    && let Err(why) = self.format.check_attribute(&path, attribute)
                {
                    omissions.refuse(&path, why.message());
                }
            }
        }
        self.format.refuse_conflicts(survey);
    }

    fn check_object(&self, object: &InputObject) -> Result<()> {
        object_path(&object.name)?;
        self.format.check_name(&object.name)?;
        self.format.check_object(object)?;
        let Some(dataset) = &object.dataset else { return Ok(()) };
        let info = self.reader.dataset(&object.source)?;
        let type_name = info.type_name();
        let no_type = || {
            Error::invalid(format!("its type is {type_name}, which is not written to {}", self.format.name()))
        };
        if info.shape().len() > MAX_DIMS {
            return Err(Error::invalid(format!("it has over {MAX_DIMS} dimensions")));
        }
        checked_shape(info.shape(), info.dtype().map_or(1, |dtype| dtype.size()))?;
        match info.dtype() {
            None if type_name == CHAR => self.reader.bytes_of_texts(&info).map(drop),
            None if type_name == STRING => self.format.check_strings(&self.reader.texts(&info)?),
            None => Err(no_type()),
            Some(_) if object.transfer.is_none() => info.check_readable().and(Err(no_type())),
            Some(dtype) if [BOOL, &dtype.to_string()].contains(&type_name) => Ok(()),
            Some(_) if self.format.has_type_of(dataset) => Ok(()),
            Some(_) => Err(no_type()),
        }
    }
}
