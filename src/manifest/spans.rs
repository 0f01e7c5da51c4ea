//! Finds the byte range of each value in a document's text.

use std::ops::Range;

use libyaml_safer::{Event, EventData, MappingStyle, SequenceStyle};

use crate::base::{finding::Finding, yaml};

pub(super) struct Span {
    /// The range starts at the value's anchor or tag, if it has one. It ends after the closing
    /// bracket, or after the last nested value.
    pub(super) range: Range<usize>,
    /// If this is a value in a mapping, the name and the range of its key.
    pub(super) key: Option<(String, Range<usize>)>,
    pub(super) has_anchor: bool,
    pub(super) kind: NodeKind,
}

pub(super) enum NodeKind {
    Scalar,
    Alias,
    /// A list with its items, or a mapping with its values.
    Collection(Style, Vec<Span>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// Marked by indentation.
    Block,
    /// In brackets.
    Flow,
}

impl Span {
    /// `None` for an empty document.
    pub(super) fn of_yaml(text: &str) -> Result<Option<Self>, Finding> {
        Self::of(text, &|_, parsed| parsed)
    }

    /// The YAML parser reads JSON too, but rejects some of its escapes, characters and tabs. So it
    /// is given a copy in which harmless bytes replace those.
    pub(super) fn of_json(text: &str) -> Result<Option<Self>, Finding> {
        let mut is_escaped = false;
        let plain = text.bytes().map(|byte| {
            let follows_backslash = is_escaped;
            is_escaped = byte == b'\\' && !follows_backslash;
            match byte {
                _ if is_escaped || follows_backslash || byte > b'~' => '_',
                b'\t' => ' ',
                _ => byte.into(),
            }
        });
        Self::of(&plain.collect::<String>(), &|range, parsed| {
            text.get(range).and_then(|key| serde_json::from_str(key).ok()).unwrap_or(parsed)
        })
    }

    fn of(text: &str, read_key: ReadKey<'_>) -> Result<Option<Self>, Finding> {
        let mut events = yaml::events(text)?;
        while let Some(event) = events.next().transpose()? {
            if let Some(root) = Self::starting_with(event, &mut events, read_key)? {
                return Ok(Some(root));
            }
        }
        Ok(None)
    }

    /// The value that `event` starts, if it starts one.
    fn starting_with(
        event: Event,
        events: &mut dyn Iterator<Item = Result<Event, Finding>>,
        read_key: ReadKey<'_>,
    ) -> Result<Option<Self>, Finding> {
        let mut range = range_of(&event);
        let is_mapping = matches!(event.data, EventData::MappingStart { .. });
        let (anchor, is_flow) = match event.data {
            EventData::Alias { .. } => (None, None),
            EventData::Scalar { ref anchor, .. } => (anchor.as_ref(), None),
            EventData::SequenceStart { ref anchor, style, .. } => {
                (anchor.as_ref(), Some(style == SequenceStyle::Flow))
            }
            EventData::MappingStart { ref anchor, style, .. } => {
                (anchor.as_ref(), Some(style == MappingStyle::Flow))
            }
            _ => return Ok(None),
        };
        let has_anchor = anchor.is_some();
        let Some(is_flow) = is_flow else {
            let is_alias = matches!(event.data, EventData::Alias { .. });
            let kind = if is_alias { NodeKind::Alias } else { NodeKind::Scalar };
            return Ok(Some(Self { range, key: None, has_anchor, kind }));
        };
        let (mut children, mut key) = (Vec::new(), None);
        while let Some(event) = events.next().transpose()? {
            let place = range_of(&event);
            let name = match &event.data {
                EventData::Scalar { value, .. } if is_mapping && key.is_none() => value.clone(),
                _ => String::new(),
            };
            let Some(child) = Self::starting_with(event, events, read_key)? else {
                // A block has no bracket, and its end is only reported at the next token.
                range.end = if is_flow { place.end } else { range.end };
                break;
            };
            range.end = child.range.end;
            if is_mapping && key.is_none() {
                key = Some((read_key(place, name), child.range));
            } else {
                children.push(Self { key: key.take(), ..child });
            }
        }
        let style = if is_flow { Style::Flow } else { Style::Block };
        Ok(Some(Self { range, key: None, has_anchor, kind: NodeKind::Collection(style, children) }))
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.key.as_ref().map(|(name, _)| name.as_str())
    }

    /// The offset at which the value starts, or its key if it has one.
    pub(super) fn start(&self) -> usize {
        self.key.as_ref().map_or(self.range.start, |(_, key)| key.start)
    }

    /// The range that follows the key: the colon and the value.
    pub(super) fn after_key(&self) -> Range<usize> {
        self.key.as_ref().map_or(self.range.start, |(_, key)| key.end)..self.range.end
    }
}

/// Returns a key's name, given its range and the text that the parser read there.
type ReadKey<'a> = &'a dyn Fn(Range<usize>, String) -> String;

fn range_of(event: &Event) -> Range<usize> {
    event.start_mark.index as usize..event.end_mark.index as usize
}
