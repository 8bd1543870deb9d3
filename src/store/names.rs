//! The names taken in a file.

use std::collections::BTreeSet;

use crate::codec::Rounding;
use crate::definition::{Definition, Kind, LEDGERS, QUANTIZATION, TIME};
use crate::error::{Error, Result};

#[derive(Clone, Default)]
pub(crate) struct Names {
    /// With all else that is not a group.
    datasets: BTreeSet<String>,
    groups: BTreeSet<String>,
    /// Whether `time` is our time coordinate.
    has_time: bool,
    has_quantization: bool,
}

fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

impl Names {
    pub fn has_dataset(&self, path: &str) -> bool {
        self.datasets.contains(path)
    }

    /// Checks that `path` does not lead through a dataset.
    fn check_parents(&self, path: &str) -> Result<()> {
        match parents(path).find(|parent| self.datasets.contains(*parent)) {
            Some(parent) => {
                Err(Error::invalid(format!("\"{parent}\" is a dataset, so \"{path}\" cannot be inside it")))
            }
            None => Ok(()),
        }
    }

    /// `clash` says what is wrong, given who has the name.
    fn check_free(&self, path: &str, clash: impl Fn(&str) -> String) -> Result<()> {
        match path {
            TIME if self.has_time => Err(Error::invalid(clash("the steps' time coordinate"))),
            _ if self.datasets.contains(path) => Err(Error::invalid(clash("another dataset"))),
            _ if self.groups.contains(path) => Err(Error::invalid(clash("a group"))),
            _ => self.check_parents(path),
        }
    }

    /// Takes a new dataset's name, and those of the datasets that come with it. Returns whether
    /// it is the first to need the dataset that names the method of rounding.
    pub fn add_definition(&mut self, definition: &Definition) -> Result<bool> {
        let name = &definition.name;
        self.check_free(name, |by| format!("{by} has this name; choose another"))?;
        let ledgers = if definition.kind == Kind::Particles { &LEDGERS[..] } else { &[] };
        let ledgers: Vec<String> = ledgers.iter().map(|suffix| format!("{name}{suffix}")).collect();
        for ledger in &ledgers {
            self.check_free(ledger, |by| {
                format!("particles need the name \"{ledger}\" too, but {by} has it")
            })?;
        }
        let needs_quantization =
            matches!(definition.format.rounding, Some(Rounding::KeepBits(_))) && !self.has_quantization;
        if needs_quantization {
            let clash = |by: &str| format!("keep_bits needs the name \"{QUANTIZATION}\", but {by} has it");
            self.check_free(QUANTIZATION, clash)?;
            if name.split('/').next() == Some(QUANTIZATION) {
                return Err(Error::invalid(clash("this dataset")));
            }
        }
        if definition.kind != Kind::Fixed {
            if name.split('/').next() == Some(TIME) {
                return Err(Error::invalid("\"time\" is the steps' time coordinate; choose another name"));
            }
            self.add_time()?;
        }
        ledgers.iter().chain([name]).for_each(|path| self.add_dataset(path));
        if needs_quantization {
            self.add_quantization();
        }
        Ok(needs_quantization)
    }

    pub fn add_quantization(&mut self) {
        self.add_dataset(QUANTIZATION);
        self.has_quantization = true;
    }

    /// Takes the time coordinate's name, unless it has it.
    pub fn add_time(&mut self) -> Result<()> {
        if !self.has_time {
            self.check_free(TIME, |by| {
                format!("steps need the name \"time\" for their times, but {by} has it")
            })?;
            self.add_dataset(TIME);
            self.has_time = true;
        }
        Ok(())
    }

    pub fn add_dataset(&mut self, path: &str) {
        self.datasets.insert(path.to_owned());
        self.groups.extend(parents(path).map(str::to_owned));
    }

    /// Notes that `path` exists: as a group, unless it is a dataset.
    pub fn add_object(&mut self, path: &str) -> Result<()> {
        self.check_parents(path)?;
        let itself = (!self.datasets.contains(path)).then_some(path);
        self.groups.extend(parents(path).chain(itself).map(str::to_owned));
        Ok(())
    }
}
