//! A file as a row of documents. Each keeps its text, so one that is not changed stays as it was.

use serde_json::Value;

use super::error::{Error, refuse};
use crate::base::yaml;

/// The most bytes that a file may have.
pub(crate) const LIMIT: u64 = 16 << 20;
const MOST_DOCUMENTS: usize = 10_000;
/// These two hold for the whole file, with every alias expanded.
const MOST_VALUES: usize = 1_000_000;
const MOST_TEXT: usize = 32 << 20;
const MOST_LEVELS: usize = 64;

pub(super) struct Document {
    text: String,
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
    if pieces.len() > MOST_DOCUMENTS {
        return refuse(format!("is over the limit of {MOST_DOCUMENTS} documents"));
    }
    let (mut documents, mut size, mut lines_above) = (Vec::new(), Size::default(), 0);
    for piece in pieces {
        // The YAML reader is the one that explains a fault.
        let json = is_json.then(|| serde_json::from_str(piece).ok()).flatten();
        let value = json.map_or_else(|| read_yaml(piece, lines_above), Ok)?;
        size.add(&value, 0)?;
        lines_above += piece.matches('\n').count();
        documents.push(Document { text: piece.into(), is_json, value });
    }
    Ok(documents)
}

impl Document {
    /// The document's text with this content. The comments above the content are kept.
    pub(super) fn text_with(&self, value: &Value) -> Result<String, Error> {
        if *value == self.value {
            return Ok(self.text.clone());
        }
        if self.is_json {
            return Ok(format!("{value:#}\n"));
        }
        let is_preamble = |line: &&str| {
            let content = line.strip_prefix("---").unwrap_or(line).trim_start();
            content.is_empty() || content.starts_with('#')
        };
        let mut preamble: String = lines(&self.text).take_while(is_preamble).collect();
        if preamble.is_empty() && is_separator(&self.text) {
            preamble = "---\n".into();
        }
        let content =
            yaml::write(value).or_else(|error| refuse(format!("cannot be written: {error}")))?;
        Ok(preamble + &content)
    }
}

/// JSON objects one after the other, as kubectl prints them; `None` for anything else.
fn split_json(text: &str) -> Option<Vec<&str>> {
    let (mut pieces, mut rest) = (Vec::new(), text);
    while !rest.is_empty() && pieces.len() <= MOST_DOCUMENTS {
        rest.trim_start().starts_with('{').then_some(())?;
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter();
        let serde::de::IgnoredAny = stream.next()?.ok()?;
        let after = rest.get(stream.byte_offset()..)?.trim_start_matches([' ', '\t', '\r', '\n']);
        pieces.push(rest.strip_suffix(after)?);
        rest = after;
    }
    Some(pieces)
}

/// Each piece but the first begins with its `---` line.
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
    // A second try, below blank lines, makes the error count its line from the top of the file.
    yaml::to_json(piece)
        .or_else(|_| yaml::to_json(&("\n".repeat(lines_above) + piece)))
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
        if level > MOST_LEVELS {
            return refuse(format!("is nested deeper than {MOST_LEVELS} levels"));
        }
        if self.values > MOST_VALUES || self.text > MOST_TEXT {
            let limits = format!("{MOST_VALUES} values or {} MiB of text", MOST_TEXT >> 20);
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
