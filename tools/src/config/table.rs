//! Reads TOML values so that every complaint shows the line that it is about.

use std::fmt::Display;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use gpuwrite_core::error::{Error, Result};

/// The greatest length of a name, a path or a keyword. Linux accepts no path that is longer.
const MAX_TEXT_BYTES: usize = 4096;

/// A place in a config's text.
#[derive(Clone)]
pub(super) struct Place<'t> {
    text: &'t str,
    span: Range<usize>,
}

impl<'t> Place<'t> {
    pub fn new(text: &'t str, span: Range<usize>) -> Self {
        Self { text, span }
    }

    /// Returns an error that quotes the line, with this place underlined.
    pub fn error(&self, message: impl Display) -> Error {
        const CONTEXT: usize = 80;
        let start = (0..=self.span.start.min(self.text.len())).rfind(|&at| self.text.is_char_boundary(at));
        let (before, after) = self.text.split_at(start.unwrap_or(0));
        let number = before.matches('\n').count() + 1;
        let before: Vec<char> = before.rsplit('\n').next().unwrap_or_default().chars().collect();
        let before: String = before[before.len().saturating_sub(CONTEXT)..].iter().collect();
        let after: String = after.lines().next().unwrap_or_default().chars().take(CONTEXT).collect();

        let line = format!("{before}{after}").replace(char::is_control, " ");
        let hint = misleading_character(&line).map(|hint| format!(" ({hint})")).unwrap_or_default();
        let indent = " ".repeat(before.chars().count());
        let carets =
            "^".repeat(after.char_indices().take_while(|(at, _)| *at < self.span.len()).count().max(1));
        Error::invalid(format!("line {number}: {message}{hint}\n    {line}\n    {indent}{carets}"))
    }
}

/// Names the first character in a line that is invisible, or that only looks like ASCII.
fn misleading_character(line: &str) -> Option<String> {
    line.split('#').next()?.chars().find_map(|character| {
        let what = match character {
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => "an invisible character",
            '\u{2010}'..='\u{2015}' | '\u{2212}' => "a dash that is not -",
            '\u{ff01}'..='\u{ff5e}' => "a full-width character",
            _ if character.is_whitespace() && !character.is_ascii() => "a no-break or other special space",
            _ => return None,
        };
        Some(format!("the line has U+{:04X}, {what}", u32::from(character)))
    })
}

/// Returns the word in `known` for which `word` is most likely a typo.
fn nearest<'k>(word: &str, known: impl Iterator<Item = &'k str>) -> Option<&'k str> {
    let word: String = word.to_lowercase().chars().take(64).collect();
    let likeness = |known: &&str| {
        strsim::jaro_winkler(&word, known) + strsim::normalized_damerau_levenshtein(&word, known)
    };
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// The keys that a table may have.
pub(super) struct Schema {
    /// The table's name as the user writes it, such as `[output]`.
    pub title: &'static str,
    pub keys: &'static [&'static str],
}

pub(super) struct Table<'t> {
    entries: &'t DeTable<'t>,
    schema: &'static Schema,
    pub place: Place<'t>,
}

impl<'t> Table<'t> {
    /// Wraps the `entries` of a table, and refuses any key that `schema` lacks.
    pub fn new(entries: &'t DeTable<'t>, place: Place<'t>, schema: &'static Schema) -> Result<Self> {
        let Some(key) = entries.keys().find(|key| !schema.keys.contains(&key.get_ref().as_ref())) else {
            return Ok(Self { entries, schema, place });
        };
        let name: &str = key.get_ref();
        let homes = super::SCHEMAS.iter().filter(|other| other.keys.contains(&name));
        let advice = match &Vec::from_iter(homes.map(|other| other.title))[..] {
            [] => {
                format!("did you mean `{}`?", nearest(name, schema.keys.iter().copied()).unwrap_or_default())
            }
            titles => format!("it belongs in {}", titles.join(" or ")),
        };
        let name: String = name.chars().take(80).collect();
        Err(Place::new(place.text, key.span())
            .error(format!("unknown key `{name}` in {}; {advice}", schema.title)))
    }

    pub fn get(&self, key: &'static str) -> Option<ConfigValue<'t>> {
        self.entries.get(key).map(|value| ConfigValue::new(self.place.text, key, value))
    }

    /// Reads a key that may be left out.
    pub fn optional<T>(
        &self,
        key: &'static str,
        read: impl FnOnce(&ConfigValue<'t>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    pub fn required(&self, key: &'static str) -> Result<ConfigValue<'t>> {
        self.get(key).ok_or_else(|| self.place.error(format!("{} needs `{key}`", self.schema.title)))
    }
}

pub(super) struct ConfigValue<'t> {
    pub key: &'t str,
    pub raw: &'t DeValue<'t>,
    pub place: Place<'t>,
}

impl<'t> ConfigValue<'t> {
    fn new(text: &'t str, key: &'t str, value: &'t Spanned<DeValue<'t>>) -> Self {
        Self { key, raw: value.get_ref(), place: Place::new(text, value.span()) }
    }

    /// Returns an error that says what the value must be.
    pub fn must_be(&self, what: &str) -> Error {
        self.place.error(format!("`{}` must be {what}", self.key))
    }

    pub fn text(&self) -> Result<&'t str> {
        match self.raw.as_str() {
            None => Err(self.must_be("a string in quotes")),
            Some(text) if text.len() > MAX_TEXT_BYTES => {
                Err(self.must_be(&format!("at most {MAX_TEXT_BYTES} bytes long")))
            }
            Some(text) => Ok(text),
        }
    }

    pub fn integer(&self) -> Option<i128> {
        self.raw.as_integer().and_then(|integer| i128::from_str_radix(integer.as_str(), integer.radix()).ok())
    }

    /// Returns the value as a float, which an integer is too. A number beyond a float's range gives `None`,
    /// not infinity or 0.
    pub fn float(&self) -> Option<f64> {
        let Some(float) = self.raw.as_float() else { return self.integer().map(|n| n as f64) };
        let digits = float.as_str().split(['e', 'E']).next()?;
        let is_ordinary = digits.contains(|digit| ('1'..='9').contains(&digit));
        float.as_str().parse().ok().filter(|x: &f64| !is_ordinary || (x.is_finite() && *x != 0.0))
    }

    /// Returns the items, if this value is an array.
    pub fn items(&self) -> Option<Vec<Self>> {
        Some(self.raw.as_array()?.iter().map(|item| Self::new(self.place.text, self.key, item)).collect())
    }

    /// Returns the entries of a table whose keys the user chooses.
    pub fn entries(&self) -> Option<Vec<Self>> {
        Some(
            self.raw
                .as_table()?
                .iter()
                .map(|(key, value)| Self::new(self.place.text, key.get_ref(), value))
                .collect(),
        )
    }

    pub fn table(&self, schema: &'static Schema) -> Result<Table<'t>> {
        let entries =
            self.raw.as_table().ok_or_else(|| self.must_be(&format!("a table, as in {}", schema.title)))?;
        Table::new(entries, self.place.clone(), schema)
    }

    /// Returns the choice whose word this value is, in any letter case.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let word = self.raw.as_str().unwrap_or_default().trim().to_lowercase();
        choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).ok_or_else(|| {
            let words: Vec<String> = choices.iter().map(|choice| format!("\"{}\"", choice.0)).collect();
            self.must_be(&format!("one of {}", words.join(", ")))
        })
    }
}
