//! The two operations of a JSON patch (RFC 6902) that injecting needs.

use serde::Serialize;
use serde_json::Value;

use super::json::{self, Fields};

#[derive(Clone, Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub(super) enum Operation {
    /// In a mapping it replaces what is there. In a list it inserts, at the end for `-`.
    Add {
        path: String,
        value: Value,
    },
    Copy {
        from: String,
        path: String,
    },
}

impl Operation {
    pub(super) fn apply(&self, root: &mut Value) {
        let (path, value) = match self {
            Self::Add { path, value } => (path, value.clone()),
            Self::Copy { from, path } => (path, root.at(from).clone()),
        };
        let (parent, last) = path.rsplit_once('/').unwrap_or_default();
        match root.pointer_mut(parent) {
            Some(Value::Array(items)) => {
                items.insert(last.parse().unwrap_or(usize::MAX).min(items.len()), value);
            }
            _ => json::set(root, path, Some(value)),
        }
    }
}
