//! The CF conventions: applies [the rule of rounding](crate::model::rounding) to a file whose attributes
//! arrive one by one, and records each dataset's rounding as CF asks.
//!
//! Attributes come after a dataset's definition, so its rounding is *settled* only when it is first written.
//! A file-wide setting is recorded in the file only then. From then on, an attribute is refused if it would
//! spare values that have been rounded already.

use std::collections::{HashMap, HashSet};

use crate::codec::{ChunkFormat, Guard, Rounding};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::model::attribute::Attribute;
use crate::model::definition::{DatasetSpec, Definition};
use crate::model::paths::base_name;
use crate::model::rounding::{
    ABSOLUTE, Choice, Labels, References, Request, STEP, Spared, Subject, correction, group_of,
    is_correction, is_record,
};
use crate::write::{Catalog, Convention, DefinedDataset, Unsettled};

/// The state that rank 0 keeps to apply the rule of rounding.
#[derive(Default)]
pub(super) struct Cf {
    labels: HashMap<String, Labels>,
    references: References,
    /// The objects whose attributes have been read from an earlier job's file. `has_loaded_all` says whether
    /// these include all objects that name coordinates.
    loaded: HashSet<String>,
    has_loaded_all: bool,
    /// The rounded datasets of an earlier job about which a warning has been logged.
    warned: HashSet<String>,
    /// The datasets that this job has defined, by their paths.
    datasets: HashMap<String, Tracked>,
    /// The state of the dataset that was planned last.
    planned: Option<Tracked>,
}

/// The state of one dataset's rounding.
struct Tracked {
    /// The dataset's index in the catalog.
    index: usize,
    choice: Choice,
    /// A reason to spare the dataset that was known when it was defined.
    spared: Option<Spared>,
    /// A guard that a job has made from more than the file's attributes.
    guard: Option<Guard>,
    /// Whether the dataset's first values matter: if they are strictly monotonic, the dataset is spared.
    depends_on_trend: bool,
    /// The rounding that the file records for the dataset.
    recorded: Option<Rounding>,
    /// Whether the recorded rounding is the file-wide one, which later attributes could have ruled out.
    is_file_wide: bool,
    is_settled: bool,
    /// Whether the step among the dataset's labels is an earlier job's own, and not one that a caller has
    /// set.
    has_own_step: bool,
}

impl Convention for Cf {
    fn plan_dataset(&mut self, file: &Catalog, spec: &DatasetSpec, wanted: &mut Definition) -> Result<()> {
        self.planned = Some(self.plan(file, wanted, &spec.rounding)?);
        Ok(())
    }

    fn dataset_defined(&mut self, file: &mut Catalog, dataset: &DefinedDataset<'_>) -> Option<Unsettled> {
        let &DefinedDataset { definition, is_inherited, needs_quantization } = dataset;
        if let Some(rounding) = definition.format.rounding.filter(|_| !is_inherited) {
            let name = definition.name.clone();
            let step = definition.format.record_of_step();
            file.later(move |metadata| {
                metadata.record_rounding(&name, rounding)?;
                if let Some((attribute, step)) = step {
                    metadata.set_attribute(&name, attribute, &step)?;
                }
                if needs_quantization { metadata.create_quantization() } else { Ok(()) }
            });
        }
        let tracked = self.planned.take()?;
        self.add(file, definition, tracked)
    }

    fn first_write(&mut self, file: &mut Catalog, first: &[(usize, Option<Spared>)]) -> Result<()> {
        self.settle(file, first)
    }

    fn check_attribute(
        &mut self,
        file: &Catalog,
        object: &str,
        name: &str,
        value: &Attribute,
    ) -> Result<bool> {
        if is_correction(name) {
            // The caller has copied this correction from another dataset, so it is ignored.
            return Ok(false);
        }
        if Labels::includes(name) {
            self.check_label(file, object, name, value)?;
        }
        Ok(true)
    }

    fn attribute_set(
        &mut self,
        file: &mut Catalog,
        object: &str,
        name: &str,
        value: &Attribute,
    ) -> Result<()> {
        if Labels::includes(name) { self.add_label(file, object.to_owned(), name, value) } else { Ok(()) }
    }
}

impl Cf {
    fn labels_of(&self, object: &str) -> &Labels {
        self.labels.get(object).unwrap_or(Labels::NONE)
    }

    fn put_labels(&mut self, catalog: &Catalog, object: &str, labels: Labels) {
        let group = group_of(object, !catalog.names().has_dataset(object));
        for name in labels.named() {
            self.references.add(&group, name);
        }
        self.labels.insert(object.to_owned(), labels);
    }

    /// Reads the labels that an earlier job has given `object`, unless that has been done.
    fn load(&mut self, catalog: &Catalog, object: &str) -> Result<()> {
        let is_new = !catalog.is_continued() || self.datasets.contains_key(object);
        if is_new || self.loaded.contains(object) {
            return Ok(());
        }
        let attributes = catalog.now(|metadata| metadata.attributes_named(object, Labels::includes))?;
        self.put_labels(catalog, object, attributes.iter().map(|(name, value)| (&name[..], value)).collect());
        self.loaded.insert(object.to_owned());
        Ok(())
    }

    /// Reads the labels of all the objects of earlier jobs that may name a dataset as their coordinate.
    /// Only a file-wide setting needs this.
    fn load_all(&mut self, catalog: &Catalog) -> Result<()> {
        if !catalog.is_continued() || self.has_loaded_all {
            return Ok(());
        }
        for object in catalog.now(|metadata| Ok(metadata.naming_objects()))? {
            self.load(catalog, &object)?;
        }
        for dimension in catalog.names().dimension_paths() {
            self.references.add(&group_of(dimension, false), base_name(dimension));
        }
        self.has_loaded_all = true;
        Ok(())
    }

    fn spared(&self, catalog: &Catalog, definition: &Definition) -> Option<Spared> {
        let path = &definition.name;
        let subject = Subject {
            path,
            shape: &definition.shape_for_rule(),
            dtype: definition.dtype,
            labels: self.labels_of(path),
            is_named: self.references.lead_to(path, |other| catalog.names().has_dataset(other)),
        };
        subject.spared()
    }

    /// Works out how a dataset that is about to be defined will be rounded, and checks the result against the
    /// file. Sets the rounding in `wanted` to the one that the file records from the start.
    fn plan(&mut self, catalog: &Catalog, wanted: &mut Definition, request: &Request) -> Result<Tracked> {
        let choice = request.choice(wanted.dtype)?;
        if choice.file_wide.is_some() {
            self.load_all(catalog)?;
        }
        let group = group_of(&wanted.name, false);
        for dimension in &wanted.dims {
            let what = format!("dimension \"{dimension}\"");
            self.check_naming(catalog, &what, &group, dimension)?;
            if !catalog.inherits(&wanted.name) && !self.references.has(&group, dimension) {
                self.warn_of_naming(catalog, &what, &group, dimension)?;
            }
        }
        let mut tracked = Tracked {
            index: catalog.datasets.len(),
            choice,
            spared: request.verdict.and_then(|verdict| verdict.spared),
            guard: request.verdict.map(|verdict| verdict.guard).filter(|_| !catalog.inherits(&wanted.name)),
            depends_on_trend: choice.file_wide.is_some() && request.verdict.is_none(),
            recorded: if choice.file_wide.is_some() { None } else { choice.own },
            is_file_wide: false,
            is_settled: false,
            has_own_step: catalog.inherits(&wanted.name),
        };
        if catalog.inherits(&wanted.name) {
            self.load(catalog, &wanted.name)?;
            self.continue_rounding(catalog, wanted, &mut tracked)?;
        }
        wanted.format.rounding = tracked.recorded;
        Ok(tracked)
    }

    /// Continues an earlier job's dataset with the rounding that was settled then. Fails if this job asks for
    /// a rounding that conflicts.
    fn continue_rounding(&self, catalog: &Catalog, wanted: &Definition, tracked: &mut Tracked) -> Result<()> {
        let found = self.labels_of(&wanted.name).recorded();
        let Choice { own, file_wide } = tracked.choice;
        if file_wide.is_none() && found == own {
            return Ok(());
        }
        if file_wide.is_some() {
            let spared = tracked.spared.or_else(|| self.spared(catalog, wanted));
            if found == file_wide {
                // An earlier release may have rounded a dataset that the rule spares. Its new values are then
                // stored exactly, which keeps the recorded bound true.
                tracked.choice.own = None;
                tracked.depends_on_trend = false;
                tracked.recorded = found;
                tracked.is_file_wide = spared.is_none();
                return Ok(());
            }
            if found.is_none() && !catalog.now(|metadata| metadata.has_values(&wanted.name))? {
                return Ok(());
            }
            let spared = spared.or(wanted.long_axis().map(|_| Spared::PossibleAxis));
            if found == own && spared.is_some() {
                tracked.spared = spared;
                tracked.recorded = found;
                return Ok(());
            }
        }
        let name = |rounding: Option<Rounding>| rounding.map_or("none".into(), |found| found.to_string());
        Err(Error::invalid(format!(
            "the file has this dataset with rounding {}, not {}; give the same, or another name",
            name(found),
            name(file_wide.or(own))
        )))
    }

    /// Takes note of a dataset that the catalog has defined as [`plan`](Self::plan) said.
    fn add(&mut self, catalog: &Catalog, definition: &Definition, tracked: Tracked) -> Option<Unsettled> {
        let group = group_of(&definition.name, false);
        for dimension in &definition.dims {
            self.references.add(&group, dimension);
        }
        let unsettled = tracked.choice.given(None).map(|_| {
            let is_open = tracked.depends_on_trend && tracked.spared.is_none();
            let is_open = is_open && self.spared(catalog, definition).is_none();
            Unsettled { trend_axis: definition.long_axis().filter(|_| is_open) }
        });
        self.datasets.insert(definition.name.clone(), tracked);
        unsettled
    }

    /// Settles the rounding of some datasets. `first` gives each dataset's index, with any reason to spare
    /// the dataset that its first values have shown.
    fn settle(&mut self, catalog: &mut Catalog, first: &[(usize, Option<Spared>)]) -> Result<()> {
        let mut outcomes = Vec::new();
        for &(index, by_values) in first {
            let definition = &catalog.datasets[index].definition;
            let tracked = &self.datasets[&definition.name];
            let mut spared = None;
            if tracked.choice.file_wide.is_some() {
                spared = tracked.spared.or_else(|| self.spared(catalog, definition)).or(by_values);
            }
            let guard = self.labels_of(&definition.name).guard(definition.dtype, definition.fill_value());
            let guard = guard.map(|guard| tracked.guard.filter(|given| !given.is_empty()).unwrap_or(guard));
            let rounding = guard.and(tracked.choice.given(spared));
            if tracked.recorded.is_none() && matches!(rounding, Some(Rounding::KeepBits(_))) {
                catalog.names().lacks_quantization().map_err(|error| error.in_dataset(&definition.name))?;
            }
            let guard = rounding.and(guard).unwrap_or_default();
            outcomes.push((index, rounding, guard, spared));
        }

        // The loop above changed nothing, so a failure there leaves every dataset as it was.
        for (index, rounding, guard, spared) in outcomes {
            let format = &mut catalog.datasets[index].definition.format;
            format.rounding = rounding;
            format.guard = guard;
            let name = catalog.datasets[index].definition.name.clone();
            let Some(tracked) = self.datasets.get_mut(&name) else { continue };
            tracked.is_settled = true;
            tracked.is_file_wide = tracked.choice.file_wide.is_some() && spared.is_none();
            match (rounding, spared.unwrap_or(Spared::Categorical)) {
                (None, reason) => reason.log(&name),
                (Some(rounding), _) => {
                    rounding.log(&name);
                    if tracked.recorded.replace(rounding).is_none() {
                        self.record(catalog, name, rounding)?;
                    } else if self.loaded.contains(&name) {
                        self.note_mixed_steps(catalog, index);
                    }
                }
            }
        }
        Ok(())
    }

    /// Records that the values of an earlier job's dataset have several steps, if this job rounds to another
    /// step than the recorded one. That happens after a conversion has changed the codec.
    fn note_mixed_steps(&mut self, catalog: &Catalog, index: usize) {
        let Definition { name, format, .. } = &catalog.datasets[index].definition;
        let Some(labels) = self.labels.get_mut(name) else { return };
        if matches!(format.rounding, Some(Rounding::AbsError(_))) && labels.step() != format.uneven_step() {
            let (name, mixed) = (name.clone(), Attribute::from(0.0));
            labels.set(STEP, &mixed);
            catalog.later(move |metadata| metadata.set_attribute(&name, STEP, &mixed));
        }
    }

    /// Records a dataset's `own` rounding, in place of any record that came with its values. If that record
    /// is of the same method, the bound that holds after both roundings is recorded instead, with a
    /// correction.
    fn record(&self, catalog: &mut Catalog, dataset: String, own: Rounding) -> Result<()> {
        let labels = self.labels_of(&dataset);
        let step = match self.datasets.get(&dataset) {
            Some(tracked) => {
                let format = catalog.datasets[tracked.index].definition.format;
                ChunkFormat { rounding: Some(own), ..format }.uneven_step()
            }
            // This job writes no values of the dataset, so their step stays.
            None => labels.step().filter(|_| matches!(own, Rounding::AbsError(_))),
        };
        let rounding = labels.bound_after(own, step);
        let adds_method =
            matches!(rounding, Rounding::KeepBits(_)) && catalog.names().lacks_quantization()?;
        if adds_method {
            catalog.names_mut().add_quantization();
        }
        let corrected = own.attributes().iter().find_map(|(name, _)| correction(name, Some(own)));
        catalog.later(move |metadata| {
            metadata.record_rounding(&dataset, rounding)?;
            if let Some(step) = step {
                metadata.set_attribute(&dataset, STEP, &step.into())?;
            }
            if adds_method {
                metadata.create_quantization()?;
            }
            match corrected {
                Some((name, value)) if rounding != own => metadata.set_attribute(&dataset, name, &value),
                _ => Ok(()),
            }
        });
        Ok(())
    }

    /// Takes note of a label that has been set, and corrects it if it is a false record of rounding.
    fn add_label(
        &mut self,
        catalog: &mut Catalog,
        object: String,
        name: &str,
        value: &Attribute,
    ) -> Result<()> {
        let mut labels = self.labels_of(&object).clone();
        labels.set(name, value);
        if !is_record(name) || !catalog.names().has_dataset(&object) {
            self.put_labels(catalog, &object, labels);
            return Ok(());
        }

        if let Some(tracked) = self.datasets.get_mut(&object) {
            tracked.has_own_step &= name != STEP;
            // The step of the file's values says nothing of the values that the caller's bound came with.
            if tracked.has_own_step && name == ABSOLUTE && labels.step().is_some() {
                labels.set(STEP, &0.0.into());
            }
        }

        // A caller's record says where the values come from, and must never change how they are rounded.
        let own = match self.datasets.get(&object) {
            Some(tracked) => tracked.recorded,
            None => self.labels_of(&object).recorded(),
        };
        let corrected = correction(name, own);
        if let Some((name, value)) = &corrected {
            labels.set(name, value);
        }
        self.put_labels(catalog, &object, labels);
        match (own, corrected) {
            (Some(own), _) => self.record(catalog, object, own),
            (None, Some((name, value))) => catalog.set_attribute(object, name.into(), value),
            (None, None) => Ok(()),
        }
    }

    /// Fails if a label comes too late to be honoured, because values that it would have spared have been
    /// rounded already.
    fn check_label(&mut self, catalog: &Catalog, object: &str, name: &str, value: &Attribute) -> Result<()> {
        self.load(catalog, object)?;
        let mut labels = self.labels_of(object).clone();
        labels.set(name, value);
        let what = format!("attribute {name:?} of \"/{object}\"");
        self.check_own_labels(catalog, &what, object, &labels)?;
        let group = group_of(object, !catalog.names().has_dataset(object));
        for named in labels.named() {
            self.check_naming(catalog, &what, &group, named)?;
            if !self.references.has(&group, named) {
                self.warn_of_naming(catalog, &what, &group, named)?;
            }
        }
        let rules_out = |labels: &Labels| labels.is_coordinate() || labels.is_packed();
        if rules_out(&labels) && !rules_out(self.labels_of(object)) {
            self.warn_if_rounded_earlier(catalog, &what, object)?;
        }
        Ok(())
    }

    fn warn_of_naming(&mut self, catalog: &Catalog, what: &str, group: &str, name: &str) -> Result<()> {
        match References::resolve(group, name, |path| catalog.names().has_dataset(path)) {
            Some(dataset) => self.warn_if_rounded_earlier(catalog, what, &dataset),
            None => Ok(()),
        }
    }

    /// Warns that `what` would have exempted `dataset` from a file-wide setting. This cannot be an error,
    /// because a file does not record whether an earlier job's rounding was file-wide or the dataset's own.
    fn warn_if_rounded_earlier(&mut self, catalog: &Catalog, what: &str, dataset: &str) -> Result<()> {
        self.load(catalog, dataset)?;
        if !self.loaded.contains(dataset) || self.warned.contains(dataset) {
            return Ok(());
        }
        if let Some(rounding) = self.applied(catalog, dataset)? {
            log::warn!(
                "{what} makes dataset \"{dataset}\" a coordinate or packed, but an earlier job has written it with \
                 {rounding}; if it must be exact, write a new file and set this before its first write"
            );
            self.warned.insert(dataset.to_owned());
        }
        Ok(())
    }

    /// Returns the rounding that has been applied to values of `dataset`, in this job or an earlier one.
    fn applied(&self, catalog: &Catalog, dataset: &str) -> Result<Option<Rounding>> {
        let tracked = self.datasets.get(dataset);
        if let Some(tracked) = tracked.filter(|tracked| tracked.is_settled)
            && let Some(rounding) = catalog.datasets[tracked.index].definition.format.rounding
        {
            return Ok(Some(rounding));
        }
        let recorded = match tracked {
            Some(tracked) => tracked.recorded.filter(|_| self.loaded.contains(dataset)),
            None => self.labels_of(dataset).recorded().filter(|_| catalog.inherits(dataset)),
        };
        match recorded {
            Some(_) if catalog.now(|metadata| metadata.has_values(dataset))? => Ok(recorded),
            _ => Ok(None),
        }
    }

    /// Checks that the values already written to `object` were rounded in a way that its new `labels` allow.
    fn check_own_labels(&self, catalog: &Catalog, what: &str, object: &str, labels: &Labels) -> Result<()> {
        let before = self.labels_of(object);
        let tracked = self.datasets.get(object);
        let Some(rounding) = tracked.map_or(before.recorded(), |tracked| tracked.recorded) else {
            return Ok(());
        };
        let definition = tracked.map(|tracked| &catalog.datasets[tracked.index].definition);
        let dtype = definition.map(|definition| definition.dtype).or(before.type_of_fill_value());
        let dtype = dtype.unwrap_or(DType::Float64);
        let fill = definition.and_then(Definition::fill_value);
        let is_covered = match (before.guard(dtype, fill), labels.guard(dtype, fill)) {
            (Some(before), Some(after)) => before.covers(&after, dtype, rounding),
            (before, _) => before.is_none(),
        };
        let is_file_wide = tracked.is_some_and(|tracked| tracked.is_file_wide);
        let rules_it_out = is_file_wide && (labels.is_coordinate() || labels.is_packed());
        if is_covered && !rules_it_out {
            return Ok(());
        }
        self.refuse_if_applied(catalog, what, object)
    }

    /// Checks that the dataset which `name` makes a coordinate has not had the file-wide rounding.
    fn check_naming(&self, catalog: &Catalog, what: &str, group: &str, name: &str) -> Result<()> {
        match References::resolve(group, name, |path| catalog.names().has_dataset(path)) {
            Some(dataset) if self.datasets.get(&dataset).is_some_and(|tracked| tracked.is_file_wide) => {
                self.refuse_if_applied(catalog, what, &dataset)
            }
            _ => Ok(()),
        }
    }

    fn refuse_if_applied(&self, catalog: &Catalog, what: &str, dataset: &str) -> Result<()> {
        let Some(rounding) = self.applied(catalog, dataset)? else { return Ok(()) };
        let remedy = match self.loaded.contains(dataset) {
            true => "write a new file, and set it there before the first write of that dataset",
            false => "set it before the first write of that dataset, or store the dataset exactly",
        };
        Err(Error::invalid(format!(
            "{what} comes too late to be honoured, since dataset \"{dataset}\" has been written with {rounding}; {remedy}"
        )))
    }
}
