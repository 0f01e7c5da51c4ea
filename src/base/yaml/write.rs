//! A tree to YAML, laid out as kubeadm lays its files out, so that a difference shows only changes.

use std::net::Ipv4Addr;

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{DoubleQuoted, SingleQuoted};

pub(crate) fn write(value: &Value) -> Result<String, impl std::error::Error> {
    let options = serde_saphyr::ser_options! {
        compact_list_indent: true,
        folded_wrap_chars: usize::MAX,
        // The library's rules for YAML 1.1 would also quote IP addresses, which kubeadm does not.
        // But only those rules can quote a key.
        yaml_12: !has_misread_key(value),
        no_lang_directive: true,
    };
    serde_saphyr::to_string_with_options(&Tree(value), options)
}

struct Tree<'a>(&'a Value);

impl Serialize for Tree<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) => string(text, to),
            Value::Array(items) => to.collect_seq(items.iter().map(Tree)),
            Value::Object(fields) => to.collect_map(fields.iter().map(|(k, v)| (k, Tree(v)))),
            other => other.serialize(to),
        }
    }
}

fn string<S: Serializer>(text: &str, to: S) -> Result<S::Ok, S::Error> {
    let is_printable = |c: char| c.is_ascii_graphic() || c == ' ';
    if may_be_misread(text) {
        DoubleQuoted(text).serialize(to)
    } else if text.starts_with("{\"") && text.chars().all(is_printable) {
        // JSON is easier to read without a backslash before each quote.
        SingleQuoted(text).serialize(to)
    } else {
        text.serialize(to)
    }
}

fn has_misread_key(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_misread_key),
        Value::Object(fields) => {
            fields.iter().any(|(key, field)| may_be_misread(key) || has_misread_key(field))
        }
        _ => false,
    }
}

/// Whether Go's YAML 1.1 might take it for a boolean, a number, a time or a date.
fn may_be_misread(text: &str) -> bool {
    let is_word = ["y", "n", "yes", "no", "on", "off", "<<", "="]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(text));
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_numeric = unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.' || c == '_')
        && text.chars().all(|c| c.is_ascii_hexdigit() || "xXoO_+-.:, tTZ".contains(c));
    is_word || (is_numeric && text.parse::<Ipv4Addr>().is_err())
}
