//! Bytes to a tree, as client-go's YAML 1.1 reader builds it.
//!
//! No error from here quotes the file: any line of it may hold a token.

use std::{borrow::Cow, fmt};

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{
    DuplicateKeyPolicy, Error, ExternalMessageSource, MergeKeyPolicy, budget::BudgetBreach,
    granit_parser::ErrorKind,
};

use crate::base::finding::{Finding, ProbeResult, Step};

const MOST_LEVELS: usize = 64;
/// These two are counted with every alias expanded.
const MOST_NODES: usize = 250_000;
const MOST_TEXT: usize = 16 << 20;

pub(crate) enum Node {
    Null,
    Bool(bool),
    Number(serde_json::Value),
    Text(String),
    List(Vec<Node>),
    /// In the file's order, repeats included.
    Map(Vec<(String, Node)>),
}

/// The first document; client-go does not look past it.
pub(crate) fn parse(bytes: &[u8]) -> Result<Node, Finding> {
    let text = decode(bytes)?;
    // YAML 1.2 has the escape `\/`, and Go's reader does not. Spelled `\q`, it fails just where it
    // is an escape.
    if text.contains("\\/") {
        first_document(&text.replace("\\/", "\\q"))?;
    }
    let tree = first_document(&text)?;
    if let Some(line) = text.contains('\t').then(|| super::tabs::refused_by_go(&text)).flatten() {
        let why = format!("is not YAML to client-go: a tab stands where a key could (line {line})");
        return Err(ProbeResult::KubeconfigInvalid.at(Step::File, why));
    }
    Ok(tree)
}

fn first_document(text: &str) -> Result<Node, Finding> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        bom_inside_document_as_content: true,
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! {
            max_depth: MOST_LEVELS,
            max_nodes: MOST_NODES,
            max_total_scalar_bytes: MOST_TEXT,
            max_recorded_anchor_events: MOST_NODES,
            max_recorded_anchor_bytes: MOST_TEXT,
            max_merge_keys: MOST_NODES,
            enforce_alias_anchor_ratio: false,
        },
    };
    let mut first = None;
    let rest = serde_saphyr::with_deserializer_from_str_with_options(text, options, |document| {
        first = Some(Node::deserialize(document)?);
        Ok(())
    });
    match (first, rest) {
        (Some(node), _) => Ok(node),
        (None, Ok(())) => Ok(Node::Null),
        (None, Err(error)) => Err(explain(&error)),
    }
}

/// The file's text, without a byte-order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Finding> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else {
            return None;
        };
        let chars = char::decode_utf16(pairs.iter().copied().map(unit));
        chars.collect::<Result<String, _>>().ok().map(Cow::Owned)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(Cow::Borrowed),
    }
    // Go refuses control characters, such as the zeros that a crash leaves at a file's end.
    .filter(|text| !text.contains(|c: char| c.is_control() && !"\t\n\r\u{85}".contains(c)))
    .ok_or_else(|| {
        let why = "is not text in UTF-8, or in UTF-16 with a byte-order mark";
        ProbeResult::KubeconfigInvalid.at(Step::File, why)
    })
}

fn explain(error: &Error) -> Finding {
    let too_deep =
        || (ProbeResult::Unreadable, format!("is nested deeper than {MOST_LEVELS} levels"));
    let invalid =
        |why: &dyn fmt::Display| (ProbeResult::KubeconfigInvalid, format!("is not YAML: {why}"));
    let (kind, why) = match error.original_error() {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            let limits = format!("{MOST_NODES} values or {} MiB of text", MOST_TEXT >> 20);
            (
                ProbeResult::Unreadable,
                format!("is over the limit of {limits}, with aliases expanded"),
            )
        }
        Error::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(scan) => match scan.kind() {
                ErrorKind::RecursionLimitExceeded => too_deep(),
                // These are fixed sentences, which quote one character at most.
                kind => invalid(kind),
            },
            _ => invalid(&"it does not parse"),
        },
        Error::UnknownAnchor { .. } | Error::RecursiveReferencesRequireWeakTypes { .. } => {
            invalid(&"an alias names no finished anchor")
        }
        Error::NonFiniteFloat { .. } => {
            (ProbeResult::Unsupported, "holds an infinite number".into())
        }
        _ => invalid(&"a key or a value has a form that is not allowed there"),
    };
    let place = error.location().filter(|at| at.line() > 0);
    let place = place.map(|at| format!(" (line {}, column {})", at.line(), at.column()));
    kind.at(Step::File, why + &place.unwrap_or_default())
}

impl Node {
    pub(crate) fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Number(value) => value.clone(),
            Self::Text(value) => value.as_str().into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(entries) => entries.iter().map(|(k, v)| (k, v.to_json())).collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyNode)
    }
}

struct AnyNode;

impl<'de> Visitor<'de> for AnyNode {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Number(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(Node::Number(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let refused = || serde::de::Error::custom("not a usable key");
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry()? {
            match key {
                // Go merges on the spot, so a merge also overrides the keys above it.
                Node::Text(key) if key == "<<" => {
                    let sources = match value {
                        Node::List(sources) => sources,
                        single => vec![single],
                    };
                    for source in sources.into_iter().rev() {
                        let Node::Map(merged) = source else {
                            return Err(refused());
                        };
                        entries.extend(merged);
                    }
                }
                Node::Text(key) => entries.push((key, value)),
                Node::Bool(_) | Node::Number(_) => entries.push((key.to_json().to_string(), value)),
                Node::Null | Node::List(_) | Node::Map(_) => return Err(refused()),
            }
        }
        entries.shrink_to_fit();
        Ok(Node::Map(entries))
    }
}
