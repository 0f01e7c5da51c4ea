//! Reads a manifest's fields by JSON pointer. As in Go, a missing field reads as empty.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value;

pub(super) trait Fields {
    fn at(&self, pointer: &str) -> &Value;

    fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    fn is_true(&self, pointer: &str) -> bool {
        *self.at(pointer) == true
    }

    /// The item of a list that has this `name`.
    fn named(&self, pointer: &str, name: &str) -> Option<&Value> {
        self.items(pointer).iter().find(|item| item.text("/name") == name)
    }
}

impl Fields for Value {
    fn at(&self, pointer: &str) -> &Value {
        self.pointer(pointer).unwrap_or(&Value::Null)
    }
}

/// Whether it is null, or a list or a mapping with nothing in it.
pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        other => other.is_null(),
    }
}

/// A mapping of the fields that are not empty.
pub(super) fn mapping<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    fields.into_iter().filter(|(_, value)| !is_empty(value)).collect()
}

/// Sets a field of a mapping or, given `None`, removes it. The mapping must exist.
pub(super) fn set(root: &mut Value, pointer: &str, value: Option<Value>) {
    let Some((parent, key)) = pointer.rsplit_once('/') else { return };
    let key = key.replace("~1", "/");
    match (root.pointer_mut(parent), value) {
        (Some(Value::Object(fields)), Some(value)) => drop(fields.insert(key, value)),
        (Some(Value::Object(fields)), None) => drop(fields.remove(&key)),
        _ => {}
    }
}

/// The SHA-256 of a value, in hexadecimal and cut to 128 bits. The order of keys does not count.
pub(super) fn hash(value: &Value) -> String {
    let digest = digest(&SHA256, value.to_string().as_bytes());
    digest.as_ref().iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}
