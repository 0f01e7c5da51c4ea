//! Changes a document's text so that it holds a new value, and leaves every other byte alone.
//!
//! It compares the old value with the new one, and turns each difference into one splice. Removing
//! an entry deletes exactly the bytes that adding it inserts, so the reverse edit restores the old
//! text. The caller parses the result again, which catches any YAML that these rules get wrong.

use std::{collections::BTreeMap, ops::Range};

use serde_json::{Map, Value, json};

use super::spans::{NodeKind, Span, Style};
use crate::base::yaml;

/// How values were written before an edit replaced them. It maps each JSON pointer to the text that
/// followed the key. A value is left out if removal would write the same text anyway.
pub(super) type Spellings = BTreeMap<String, String>;

pub(super) struct Edited {
    pub(super) text: String,
    pub(super) replaced: Spellings,
    /// The offset to report if the edited text does not parse to the new value. It is that of a
    /// changed value with an anchor, or else of the first change.
    pub(super) suspect: usize,
}

/// Edits `text` from the `old` value to the `new` one. A changed value that is in `restore` is
/// written with the text found there. An error is the offset of a value that cannot be changed.
pub(super) fn edit(
    text: &str,
    is_json: bool,
    old: &Value,
    new: &Value,
    restore: &Spellings,
) -> Result<Edited, usize> {
    let line_break = match text.find(['\r', '\n']).and_then(|at| text.get(at..)) {
        Some(rest) if rest.starts_with("\r\n") => "\r\n",
        Some(rest) if rest.starts_with('\r') => "\r",
        _ => "\n",
    };
    // With a break after the last line too, all lines can be treated alike.
    let added_break = if text.ends_with(['\r', '\n']) { "" } else { line_break };
    let text = &format!("{text}{added_break}");
    let root = if is_json { Span::of_json(text) } else { Span::of_yaml(text) };
    let root = root.ok().flatten().ok_or(0_usize)?;
    let mut editor = Editor {
        text,
        is_json,
        line_break,
        restore,
        splices: Vec::new(),
        replaced: Spellings::new(),
        anchor: None,
    };
    editor.change(&root, "", old, new)?;

    editor.splices.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut edited, mut copied) = (String::new(), 0);
    for (range, replacement) in &editor.splices {
        edited.extend([text.get(copied..range.start).ok_or(range.start)?, replacement]);
        copied = range.end;
    }
    edited += editor.slice(copied..text.len());
    let first = editor.splices.first().map(|(range, _)| range.start);
    Ok(Edited {
        text: edited.strip_suffix(added_break).unwrap_or(&edited).into(),
        replaced: editor.replaced,
        suspect: editor.anchor.or(first).unwrap_or_default(),
    })
}

struct Editor<'a> {
    text: &'a str,
    is_json: bool,
    line_break: &'static str,
    restore: &'a Spellings,
    splices: Vec<(Range<usize>, String)>,
    replaced: Spellings,
    /// The last changed value that has an anchor.
    anchor: Option<usize>,
}

impl<'a> Editor<'a> {
    fn change(
        &mut self,
        span: &Span,
        pointer: &str,
        old: &Value,
        new: &Value,
    ) -> Result<(), usize> {
        if old == new {
            return Ok(());
        }
        if span.has_anchor {
            self.anchor = Some(span.range.start);
        }
        if let Some(spelling) = self.restore.get(pointer) {
            self.splices.push((span.after_key(), spelling.clone()));
            return Ok(());
        }
        match (&span.kind, old, new) {
            (NodeKind::Collection(style, items), Value::Array(old), Value::Array(new))
                if !old.is_empty() && !new.is_empty() =>
            {
                self.change_list(*style, items, pointer, old, new)
            }
            (NodeKind::Collection(style, fields), Value::Object(old), Value::Object(new))
                if old.keys().any(|key| new.contains_key(key)) =>
            {
                if old.keys().any(|key| !new.contains_key(key)) {
                    self.remember(span, pointer);
                }
                self.change_mapping(span, *style, fields, pointer, old, new)
            }
            // A pod's labels are often an alias of the selector's. A YAML merge adds a label here
            // without changing the selector.
            (NodeKind::Alias, Value::Object(old), Value::Object(new))
                if old.iter().all(|(key, value)| new.get(key) == Some(value)) =>
            {
                let added = self.flow(&Value::Object(added_fields(old, new)));
                let merged = format!("{{<<: {}, {added}}}", self.slice(span.range.clone()));
                self.remember(span, pointer);
                self.splices.push((span.range.clone(), merged));
                Ok(())
            }
            (NodeKind::Alias, Value::Array(_) | Value::Object(_), _) => Err(span.range.start),
            _ => {
                self.replace(span, pointer, old, new);
                Ok(())
            }
        }
    }

    /// Where the lists differ in length, an item's `name` tells which one is new or gone.
    fn change_list(
        &mut self,
        style: Style,
        items: &[Span],
        pointer: &str,
        old: &[Value],
        new: &[Value],
    ) -> Result<(), usize> {
        let (mut index, mut new_index) = (0, 0);
        loop {
            let (old_item, new_item) = (items.get(index).zip(old.get(index)), new.get(new_index));
            let (old_left, new_left) = (old.len() - index, new.len() - new_index);
            match (old_item, new_item) {
                (Some((span, old)), Some(new))
                    if old_left == new_left || old.get("name") == new.get("name") =>
                {
                    self.change(span, &format!("{pointer}/{new_index}"), old, new)?;
                    index += 1;
                    new_index += 1;
                }
                (_, Some(new)) if new_left > old_left => {
                    let previous = index.checked_sub(1).and_then(|index| items.get(index));
                    self.insert_after(previous.ok_or(0_usize)?, style, &json!([new]));
                    new_index += 1;
                }
                (Some(_), _) => {
                    self.remove(items, index, style, new_index > 0);
                    index += 1;
                }
                (None, _) => return Ok(()),
            }
        }
    }

    fn change_mapping(
        &mut self,
        span: &Span,
        style: Style,
        fields: &[Span],
        pointer: &str,
        old: &Map<String, Value>,
        new: &Map<String, Value>,
    ) -> Result<(), usize> {
        let is_kept =
            |field: &Span| field.name().is_some_and(|key| key == "<<" || new.contains_key(key));
        for (key, old_value) in old.iter().filter(|(key, value)| new.get(*key) != Some(value)) {
            // If a key is repeated, the last one counts. A key that is not found here came from a
            // YAML merge.
            let found = fields.iter().enumerate().rfind(|(_, field)| field.name() == Some(key));
            let (index, field) = found.ok_or(span.range.start)?;
            match new.get(key) {
                Some(value) => self.change(field, &format!("{pointer}/{key}"), old_value, value)?,
                None => self.remove(fields, index, style, fields.iter().take(index).any(is_kept)),
            }
        }
        let added = added_fields(old, new);
        if let Some(last) = fields.last().filter(|_| !added.is_empty()) {
            self.insert_after(last, style, &Value::Object(added));
        }
        Ok(())
    }

    /// Writes the new value on one line, in place of the old one.
    fn replace(&mut self, span: &Span, pointer: &str, old: &Value, new: &Value) {
        let is_block = matches!(span.kind, NodeKind::Collection(Style::Block, _));
        let colon = match is_block || span.range.is_empty() {
            true if span.key.is_some() => ": ",
            _ => self.slice(span.after_key().start..span.range.start),
        };
        if self.slice(span.range.clone()) != self.flow(&json!([old])) {
            self.remember(span, pointer);
        }
        self.splices.push((span.after_key(), format!("{colon}{}", self.flow(&json!([new])))));
    }

    fn remember(&mut self, span: &Span, pointer: &str) {
        self.replaced.insert(pointer.into(), self.slice(span.after_key()).into());
    }

    /// Adds the entries of a list or a mapping, laid out as `previous` is.
    fn insert_after(&mut self, previous: &Span, style: Style, entries: &Value) {
        if style == Style::Flow {
            let text = match self.indent_before(previous.start()) {
                Some(indent) => format!(",{}{}", self.line_break, self.flow_lines(entries, indent)),
                None => format!(", {}", self.flow(entries)),
            };
            return self.splices.push((previous.range.end..previous.range.end, text));
        }
        let column = match previous.key {
            Some(_) => previous.start() - self.line_start(previous.start()),
            None => indentation(self.slice(self.first_line(previous)..self.text.len())),
        };
        // Comments that are indented deeper belong to the previous entry.
        let mut at = self.line_end(previous.range.end);
        while let line = self.slice(at..self.line_end(at + 1))
            && indentation(line) > column
            && line.trim_start().starts_with('#')
        {
            at += line.len();
        }
        let lines = yaml::write(entries).unwrap_or_default();
        let lines = lines.lines().map(|line| format!("{:column$}{line}{}", "", self.line_break));
        self.splices.push((at..at, lines.collect()));
    }

    /// Removes one entry. `follows_kept` says whether any entry before it stays.
    fn remove(&mut self, entries: &[Span], index: usize, style: Style, follows_kept: bool) {
        let Some(entry) = entries.get(index) else { return };
        let previous = index.checked_sub(1).and_then(|index| entries.get(index));
        // The first key of a list's item shares its line with the item's dash.
        let has_own_lines = entry.key.is_none() || self.indent_before(entry.start()).is_some();
        let range = match (style, previous.filter(|_| follows_kept)) {
            (Style::Block, _) if has_own_lines => {
                self.first_line(entry)..self.line_end(entry.range.end)
            }
            (Style::Flow, Some(previous)) => previous.range.end..entry.range.end,
            _ => entry.start()..entries.get(index + 1).map_or(entry.range.end, Span::start),
        };
        self.splices.push((range, String::new()));
    }

    /// The entries of a list or a mapping on one line, without the brackets around them.
    fn flow(&self, entries: &Value) -> String {
        let text = match self.is_json {
            true => entries.to_string(),
            false => yaml::write_flow(entries).unwrap_or_default(),
        };
        text.get(1..text.trim_end().len().saturating_sub(1)).unwrap_or_default().into()
    }

    /// Like [`Self::flow`], but on separate lines that have this indentation.
    fn flow_lines(&self, entries: &Value, indent: &str) -> String {
        if !self.is_json {
            return format!("{indent}{}", self.flow(entries));
        }
        let pretty = format!("{entries:#}");
        // Only the two lines with the outer brackets are not indented.
        let inner = pretty.lines().filter_map(|line| line.strip_prefix("  "));
        inner.map(|line| format!("{indent}{line}")).collect::<Vec<_>>().join(self.line_break)
    }

    /// Where the line with a block entry's key or dash starts.
    fn first_line(&self, entry: &Span) -> usize {
        let mut start = self.line_start(entry.start());
        let has_dash =
            |at| self.slice(at..self.text.len()).trim_start_matches(' ').starts_with('-');
        while entry.key.is_none() && start > 0 && !has_dash(start) {
            start = self.line_start(start - 1);
        }
        start
    }

    /// The white space before `at`, if its line has nothing else there. It does not look for the
    /// line's start, which in JSON may be megabytes away.
    fn indent_before(&self, at: usize) -> Option<&'a str> {
        let before = self.slice(0..at).trim_end_matches([' ', '\t']);
        (before.is_empty() || before.ends_with(['\r', '\n'])).then(|| self.slice(before.len()..at))
    }

    fn line_start(&self, at: usize) -> usize {
        let before = self.text.as_bytes().get(..at).unwrap_or_default();
        before.iter().rposition(|byte| b"\r\n".contains(byte)).map_or(0, |found| found + 1)
    }

    /// The offset of the next line's start, after a text that ends at `end`.
    fn line_end(&self, end: usize) -> usize {
        let last = end.saturating_sub(1);
        let rest = self.text.as_bytes().get(last..).unwrap_or_default();
        let found = rest.iter().position(|byte| b"\r\n".contains(byte));
        found.map_or(self.text.len(), |found| match rest.get(found..found + 2) {
            Some(b"\r\n") => last + found + 2,
            _ => last + found + 1,
        })
    }

    fn slice(&self, range: Range<usize>) -> &'a str {
        self.text.get(range).unwrap_or_default()
    }
}

fn added_fields(old: &Map<String, Value>, new: &Map<String, Value>) -> Map<String, Value> {
    let added = new.iter().filter(|(key, _)| !old.contains_key(*key));
    added.map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}
