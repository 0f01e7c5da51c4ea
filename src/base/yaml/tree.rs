//! Builds a tree from the parser's events. Aliases, merges and scalars are resolved as in
//! client-go.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use libyaml_safer::{Event, EventData};
use serde_json::Value;

use super::events::{MAX_DEPTH, decode, events, invalid, too_deep};
use crate::base::finding::{Finding, ProbeResult, Step};

/// Limits on the size of the tree. A node counts once more for its anchor, and once more for each
/// alias that refers to it.
const MAX_NODES: usize = 250_000;
const MAX_TEXT: usize = 16 << 20;

#[derive(Clone)]
pub(crate) enum Node {
    Null,
    Bool(bool),
    /// `Value::Null` stands for infinity and NaN, which JSON cannot hold.
    Number(Value),
    Text(String),
    List(Vec<Node>),
    /// The entries are in the file's order, and include repeated keys.
    Map(Vec<(String, Node)>),
}

/// Parses the first document. Like client-go, it ignores any later documents.
pub(crate) fn parse(bytes: &[u8]) -> Result<Node, Finding> {
    let text = decode(bytes)?;
    let mut composer =
        Composer { events: events(&text)?, anchors: HashMap::new(), size: Size::default() };
    let mut root = Node::Null;
    while let Some(event) = composer.events.next().transpose()? {
        root = composer.node(event, 0)?.unwrap_or(root);
    }
    Ok(root)
}

impl Node {
    pub(crate) fn to_json(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Number(value) => value.clone(),
            Self::Text(value) => value.as_str().into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(entries) => entries.iter().map(|(k, v)| (k, v.to_json())).collect(),
        }
    }
}

struct Composer<I> {
    events: I,
    anchors: HashMap<String, Node>,
    size: Size,
}

impl<I: Iterator<Item = Result<Event, Finding>>> Composer<I> {
    /// Reads the node that `event` starts. Returns `None` if the event does not start a node.
    fn node(&mut self, event: Event, depth: usize) -> Result<Option<Node>, Finding> {
        let refuse = |why| invalid(why, event.start_mark);
        let (node, anchor, tag) = match event.data {
            EventData::Alias { anchor } => {
                let node = self.anchors.get(&anchor);
                let node = node.ok_or_else(|| refuse("an alias names no finished anchor"))?;
                self.size.add_copy(node, depth)?;
                return Ok(Some(node.clone()));
            }
            EventData::Scalar { anchor, tag, value, plain_implicit, .. } => {
                self.size.add(0, value.len())?;
                (scalar(value, tag.as_deref(), plain_implicit).map_err(refuse)?, anchor, tag)
            }
            EventData::SequenceStart { anchor, tag, .. } => (self.list(depth + 1)?, anchor, tag),
            EventData::MappingStart { anchor, tag, .. } => (self.map(depth + 1)?, anchor, tag),
            _ => return Ok(None),
        };
        self.size.add(1, tag.map_or(0, |tag| tag.len()))?;
        if let Some(anchor) = anchor {
            self.size.add_copy(&node, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn next_node(&mut self, depth: usize) -> Result<Option<Node>, Finding> {
        self.events.next().transpose()?.map_or(Ok(None), |event| self.node(event, depth))
    }

    fn list(&mut self, depth: usize) -> Result<Node, Finding> {
        let mut items = Vec::new();
        while let Some(item) = self.next_node(depth)? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Node::List(items))
    }

    fn map(&mut self, depth: usize) -> Result<Node, Finding> {
        let mut entries = Vec::new();
        while let Some(event) = self.events.next().transpose()? {
            let mark = event.start_mark;
            let is_merge = matches!(&event.data, EventData::Scalar { value, plain_implicit, tag, .. }
                if value == "<<" && (*plain_implicit || tag.as_deref().and_then(standard_tag) == Some("merge")));
            let Some(key) = self.node(event, depth)? else { break };
            let value = self.next_node(depth)?.unwrap_or(Node::Null);
            match key {
                // Go applies a merge where it stands, so it also overrides the keys above it.
                _ if is_merge => {
                    let sources = if let Node::List(list) = value { list } else { vec![value] };
                    for source in sources.into_iter().rev() {
                        let Node::Map(merged) = source else {
                            return Err(invalid("<< can merge only mappings", mark));
                        };
                        entries.extend(merged);
                    }
                }
                Node::Text(key) => entries.push((key, value)),
                Node::Bool(_) | Node::Number(_) => entries.push((key.to_json().to_string(), value)),
                _ => return Err(invalid("a key must be a string, a number or a boolean", mark)),
            }
        }
        entries.shrink_to_fit();
        Ok(Node::Map(entries))
    }
}

#[derive(Default)]
struct Size {
    nodes: usize,
    text: usize,
}

impl Size {
    fn add(&mut self, nodes: usize, text: usize) -> Result<(), Finding> {
        self.nodes += nodes;
        self.text += text;
        if self.nodes > MAX_NODES || self.text > MAX_TEXT {
            let limits = format!("{MAX_NODES} values or {} MiB of text", MAX_TEXT >> 20);
            let why = format!("is over the limit of {limits}, with aliases expanded");
            return Err(ProbeResult::Unreadable.at(Step::File, why));
        }
        Ok(())
    }

    fn add_copy(&mut self, node: &Node, depth: usize) -> Result<(), Finding> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        match node {
            Node::Text(text) => self.add(0, text.len()),
            Node::List(items) => items.iter().try_for_each(|item| self.add_copy(item, depth + 1)),
            Node::Map(entries) => entries.iter().try_for_each(|(key, value)| {
                self.add(1, key.len())?;
                self.add_copy(value, depth + 1)
            }),
            _ => Ok(()),
        }?;
        self.add(1, 0)
    }
}

/// Returns the name of a standard tag, which is written as `!!name`.
fn standard_tag(tag: &str) -> Option<&str> {
    tag.strip_prefix("tag:yaml.org,2002:")
}

fn scalar(text: String, tag: Option<&str>, is_plain: bool) -> Result<Node, &'static str> {
    const MISFIT: &str = "a value does not fit its tag";
    let node = match tag.and_then(standard_tag) {
        None if tag.is_none() && is_plain => resolve_plain(&text).unwrap_or(Node::Text(text)),
        Some("binary") => {
            let bytes = STANDARD.decode(text.replace(['\r', '\n'], "")).or(Err(MISFIT))?;
            Node::Text(String::from_utf8_lossy(&bytes).into())
        }
        Some(tag @ ("null" | "bool" | "int" | "float")) => match (tag, resolve_plain(&text)) {
            ("null", Some(node @ Node::Null)) | ("bool", Some(node @ Node::Bool(_))) => node,
            ("int" | "float", Some(Node::Number(n))) if tag == "float" || !n.is_f64() => {
                Node::Number(n)
            }
            _ => return Err(MISFIT),
        },
        _ => Node::Text(text),
    };
    match node {
        Node::Number(Value::Null) => Err("a number is infinite or NaN"),
        node => Ok(node),
    }
}

/// Resolves an unquoted scalar as Go does. Returns `None` if it stays a string.
pub(crate) fn resolve_plain(text: &str) -> Option<Node> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Node::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Node::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Node::Bool(false),
        "true" | "True" | "TRUE" => Node::Bool(true),
        "false" | "False" | "FALSE" => Node::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Node::Number(Value::Null),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            Node::Number(number(text)?)
        }
        _ => return None,
    })
}

fn number(text: &str) -> Option<Value> {
    if [".inf", ".Inf", ".INF"].contains(&text.strip_prefix(['+', '-']).unwrap_or(text)) {
        return Some(Value::Null);
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ => (if unsigned.starts_with('0') { 8 } else { 10 }, unsigned),
    };
    let whole = |n| serde_json::Number::from_i128(n).map(Value::Number);
    let signed = format!("{}{digits}", if sign == "-" { "-" } else { "+" });
    i128::from_str_radix(&signed, radix).ok().and_then(whole).or_else(|| {
        // A commit hash such as 1234e567 looks like a float, but overflows and so stays a string.
        let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
        // Go writes 9.0 to JSON as 9.
        whole(float as i128).filter(|_| float.fract() == 0.0).or(Some(float.into()))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_are_resolved_as_in_go() {
        let text = "[yes, yEs, 'no', ~, 010, 09, -0x1F, 1_000, 1e3, 1.5, 1234e567, 0x-1, +inf, \
                    2024-01-02, 1:30, ! 1, !!str 1, !!int '1']";
        let expected = json!([
            true,
            "yEs",
            "no",
            null,
            8,
            9,
            -31,
            1000,
            1000,
            1.5,
            "1234e567",
            "0x-1",
            "+inf",
            "2024-01-02",
            "1:30",
            "1",
            "1",
            1
        ]);
        assert_eq!(parse(text.as_bytes()).unwrap().to_json(), expected);
    }

    #[test]
    fn a_block_keeps_only_the_line_breaks_of_the_file() {
        for (text, expected) in
            [("|\n a", "a"), ("|\n a\n", "a\n"), ("|\n a\n ", "a\n"), ("|+\n a\n\n", "a\n\n")]
        {
            assert_eq!(parse(text.as_bytes()).unwrap().to_json(), expected, "{text:?}");
        }
    }

    #[test]
    fn a_byte_order_mark_within_the_file_is_text() {
        let tree = parse("\u{feff}a: 1\n\u{feff}b: 2".as_bytes()).unwrap();
        assert_eq!(tree.to_json(), json!({"a": 1, "\u{feff}b": 2}));
    }

    #[test]
    fn no_sequence_of_tokens_makes_the_parser_panic() {
        let tokens: Vec<_> =
            "[~]~{~}~,~:~: ~? ~- ~!~!a~!!~!<a>~&a~*a~|~>+~\"~'~\\~\n~\r~ ~\t~#~%~---~...~<<~a~0~é~\u{85}~\u{feff}"
                .split('~')
                .collect();
        let mut rng = fastrand::Rng::with_seed(1);
        let loaded = (0..30_000).filter(|_| {
            let text: String =
                (0..rng.usize(..9)).filter_map(|_| rng.choice(&tokens)).copied().collect();
            parse(text.as_bytes()).is_ok()
        });
        assert!(loaded.count() > 3_000);
    }
}
