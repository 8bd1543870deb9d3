//! JSON as Python writes it, with NaN and the infinities as bare words. gpuwrite produces no such words
//! itself, but must keep them in other programs' attributes. In memory, each word is a string that starts
//! with NUL.

use serde::de::DeserializeOwned;

use super::metadata::NodeMetadata;
use crate::error::{Error, Result};

const WORDS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

fn stand_in(word: &str) -> String {
    format!("\"\\u0000{word}\"")
}

pub(crate) fn parse<T: DeserializeOwned>(mut text: &[u8]) -> serde_json::Result<T> {
    let (mut strict, mut in_string) = (Vec::with_capacity(text.len()), false);
    while let Some(&byte) = text.first() {
        if let Some(word) = WORDS.iter().find(|word| !in_string && text.starts_with(word.as_bytes())) {
            strict.extend(stand_in(word).bytes());
            text = &text[word.len()..];
            continue;
        }
        in_string ^= byte == b'"';
        let (taken, rest) = text.split_at(text.len().min(if byte == b'\\' { 2 } else { 1 }));
        strict.extend(taken);
        text = rest;
    }
    serde_json::from_slice(&strict)
}

pub(super) fn text(node: &NodeMetadata) -> Result<Vec<u8>> {
    let text = serde_json::to_string_pretty(node).map_err(Error::internal)?;
    Ok(WORDS.iter().fold(text, |text, word| text.replace(&stand_in(word), word)).into_bytes())
}
