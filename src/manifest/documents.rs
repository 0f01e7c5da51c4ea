//! Splits a file into its documents. Each document keeps its original text, and a change is made by
//! editing that text.

use serde_json::Value;

use super::{
    edit::{self, Spellings},
    error::{Error, refuse},
};
use crate::base::yaml;

/// The most bytes that a file may have.
pub(crate) const LIMIT: u64 = 16 << 20;
const MAX_DOCUMENTS: usize = 10_000;
/// The limits on values and text are for the whole file, with every alias expanded.
const MAX_VALUES: usize = 1_000_000;
const MAX_TEXT: usize = 32 << 20;
const MAX_DEPTH: usize = 64;

#[derive(Clone)]
pub(super) struct Document {
    pub(super) text: String,
    /// How many lines the file has above it.
    lines_above: usize,
    is_json: bool,
    pub(super) value: Value,
}

pub(super) fn read(bytes: &[u8]) -> Result<Vec<Document>, Error> {
    if bytes.len() as u64 > LIMIT {
        return refuse(format!("is over the limit of {} MiB", LIMIT >> 20));
    }
    let text = yaml::decode(bytes).map_err(|finding| Error::new(finding.detail))?;
    let json = split_json(&text);
    let is_json = json.is_some();
    let pieces = json.unwrap_or_else(|| split_yaml(&text));
    if pieces.len() > MAX_DOCUMENTS {
        return refuse(format!("is over the limit of {MAX_DOCUMENTS} documents"));
    }
    let (mut documents, mut size, mut lines_above) = (Vec::new(), Size::default(), 0);
    for piece in pieces {
        // If the JSON does not parse, the YAML parser is used, because its error explains the
        // fault.
        let json = is_json.then(|| serde_json::from_str(piece).ok()).flatten();
        let value = json.map_or_else(|| read_yaml(piece, lines_above), Ok)?;
        size.add(&value, 0)?;
        documents.push(Document { text: piece.into(), lines_above, is_json, value });
        lines_above += piece.matches('\n').count();
    }
    Ok(documents)
}

impl Document {
    /// Returns this document edited to hold `value`, and the original text of the values that were
    /// replaced. To reverse an earlier edit, pass the texts that it returned as `restore`.
    pub(super) fn edited(
        &self,
        value: &Value,
        restore: &Spellings,
    ) -> Result<(Self, Spellings), Error> {
        if *value == self.value {
            return Ok((self.clone(), Spellings::new()));
        }
        // The original text no longer fits if another tool has reformatted the file.
        self.edit(value, restore).or_else(|error| match restore.is_empty() {
            true => Err(error),
            false => self.edit(value, &Spellings::new()),
        })
    }

    fn edit(&self, value: &Value, restore: &Spellings) -> Result<(Self, Spellings), Error> {
        let not_editable = |offset| {
            let above = self.text.get(..offset).unwrap_or_default().matches('\n').count();
            Error::new(format!(
                "line {}: the value there must change, and cannot be edited by itself: \
                 write it out plainly, without an anchor, an alias or a merge, and end the file with \
                 a line break",
                self.lines_above + above + 1
            ))
        };
        let edited = edit::edit(&self.text, self.is_json, &self.value, value, restore)
            .map_err(not_editable)?;
        let read_back = read(edited.text.as_bytes());
        match &read_back.map_err(|error| error.within("with the change"))?[..] {
            [document] if document.value == *value => {
                Ok((Self { text: edited.text, value: value.clone(), ..*self }, edited.replaced))
            }
            _ => Err(not_editable(edited.suspect)),
        }
    }
}

/// Splits a sequence of JSON objects, as kubectl prints them. Returns `None` for any other text.
fn split_json(text: &str) -> Option<Vec<&str>> {
    let (mut pieces, mut rest) = (Vec::new(), text);
    while !rest.is_empty() && pieces.len() <= MAX_DOCUMENTS {
        rest.trim_start().starts_with('{').then_some(())?;
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter();
        let serde::de::IgnoredAny = stream.next()?.ok()?;
        let after = rest.get(stream.byte_offset()..)?.trim_start_matches([' ', '\t', '\r', '\n']);
        pieces.push(rest.strip_suffix(after)?);
        rest = after;
    }
    Some(pieces)
}

/// Splits YAML into documents. Each one but the first begins with its `---` line.
fn split_yaml(text: &str) -> Vec<&str> {
    let (mut pieces, mut start, mut end) = (Vec::new(), 0, 0);
    for line in lines(text) {
        if is_separator(line) && end > start {
            pieces.extend(text.get(start..end));
            start = end;
        }
        end += line.len();
    }
    pieces.extend(text.get(start..));
    pieces
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(['\n', '\r'])
}

fn is_separator(line: &str) -> bool {
    line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

fn read_yaml(piece: &str, lines_above: usize) -> Result<Value, Error> {
    // After an error, parse again with blank lines in front, so that the error's line number counts
    // from the top of the file.
    yaml::parse(piece.as_bytes())
        .or_else(|_| yaml::parse(("\n".repeat(lines_above) + piece).as_bytes()))
        .map(|tree| tree.to_json())
        .map_err(|finding| Error::new(finding.detail))
}

#[derive(Default)]
struct Size {
    values: usize,
    text: usize,
}

impl Size {
    fn add(&mut self, value: &Value, level: usize) -> Result<(), Error> {
        self.values += 1;
        self.text += value.as_str().map_or(0, str::len);
        if level > MAX_DEPTH {
            return refuse(format!("is nested deeper than {MAX_DEPTH} levels"));
        }
        if self.values > MAX_VALUES || self.text > MAX_TEXT {
            let limits = format!("{MAX_VALUES} values or {} MiB of text", MAX_TEXT >> 20);
            return refuse(format!("is over the limit of {limits}, with aliases expanded"));
        }
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.add(item, level + 1)),
            Value::Object(fields) => fields.iter().try_for_each(|(key, field)| {
                self.text += key.len();
                self.add(field, level + 1)
            }),
            _ => Ok(()),
        }
    }
}
