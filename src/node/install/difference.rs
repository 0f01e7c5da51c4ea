//! What `--dry-run` shows of a change to a manifest.

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::{
    base::{text, yaml},
    node::host::progress::without_login,
};

/// Returns the removed and added lines of YAML. We compare the parsed objects and not the files, so
/// that secrets can be hidden however a file is formatted.
pub(super) fn lines(old: &Value, new: &Value) -> Vec<String> {
    let [old, new] = [old, new].map(|pod| yaml::write(&without_secrets(pod)).unwrap_or_default());
    let difference = TextDiff::from_lines(&old, &new);
    let changed = difference.iter_all_changes().filter(|line| line.tag() != ChangeTag::Equal);
    changed
        .map(|line| text::one_line(&format!("{}{}", line.tag(), line.value().trim_end())))
        .collect()
}

/// Hides the value of every environment variable and the login in every address, because either may
/// be a secret.
fn without_secrets(value: &Value) -> Value {
    let field = |(key, field): (&String, &Value)| match key.as_str() {
        "value" => (key.clone(), "(hidden)".into()),
        _ => (key.clone(), without_secrets(field)),
    };
    match value {
        Value::String(text) => without_login(text).into(),
        Value::Array(items) => items.iter().map(without_secrets).collect(),
        Value::Object(fields) => fields.iter().map(field).collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_difference_has_the_changed_lines_and_no_secret() {
        let old = json!({"args": ["--token=secret"], "port": 1});
        let env = ["me:secret@proxy:3128", "http://me:a secret@proxy", "secret"]
            .map(|value| json!({"name": "HTTPS_PROXY", "value": value}));
        let new =
            json!({"args": ["--token=secret", "--server=me:my secret@a"], "env": env, "port": 2});
        let shown = lines(&old, &new).join("\n");
        assert!(!shown.contains("secret"), "{shown}");
        for part in ["-port: 1", "+port: 2", "--server=(login)@a", "HTTPS_PROXY"] {
            assert!(shown.contains(part), "{shown}");
        }
    }
}
