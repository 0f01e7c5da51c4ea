//! Handles `$(NAME)` in a container's arguments and variables, which kubelet expands from the
//! container's `env`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::json::Fields;

/// How much text may be filled in for one container. Variables that repeat each other can double
/// in length with every line.
const MAX_EXPANDED: usize = 64 << 10;

/// Expands variables as kubelet does: `$$` becomes `$`, and a name without a value stays as it is
/// written.
pub(super) fn substitute(text: &str, mut value_of: impl FnMut(&str) -> Option<String>) -> String {
    let (mut done, mut rest) = (String::new(), text);
    // No reference can begin after the last bracket, so the search for one stops there.
    let unclosed = text.rsplit(')').next().unwrap_or_default().len();
    while let Some((before, after)) = rest.split_once('$') {
        done += before;
        let reference = after.strip_prefix('(').filter(|_| after.len() > unclosed);
        if let Some((name, after)) = reference.and_then(|inner| inner.split_once(')')) {
            done += &value_of(name).unwrap_or_else(|| format!("$({name})"));
            rest = after;
        } else {
            done.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    done + rest
}

/// Writes text so that kubelet hands it on unchanged.
pub(super) fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

/// The names that a text refers to.
pub(super) fn references(text: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    substitute(text, |name| {
        names.insert(name.into());
        None
    });
    names
}

/// Expands the variables whose values are in the manifest. References to any other variable stay as
/// they are.
pub(super) fn expand(words: &[String], env: &[Value]) -> Vec<String> {
    let mut room = MAX_EXPANDED;
    let mut fill = |text: &str, known: &BTreeMap<&str, String>| {
        substitute(text, |name| {
            let value = known.get(name)?;
            room = room.checked_sub(value.len())?;
            Some(value.clone())
        })
    };
    let mut known = BTreeMap::new();
    for variable in env {
        if variable.at("/valueFrom").is_null() {
            let value = fill(variable.text("/value"), &known);
            known.insert(variable.text("/name"), value);
        } else {
            known.remove(variable.text("/name"));
        }
    }
    words.iter().map(|word| fill(word, &known)).collect()
}

/// The entries of `env` that have these names, and the earlier ones that those refer to.
pub(super) fn select(env: &[Value], mut names: BTreeSet<String>) -> Vec<Value> {
    let mut selected = Vec::new();
    for variable in env.iter().rev() {
        if names.contains(variable.text("/name")) {
            names.extend(references(variable.text("/value")));
            selected.push(variable.clone());
        }
    }
    selected.reverse();
    selected
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn variables_are_expanded_as_kubelet_expands_them() {
        let env = json!([
            {"name": "A", "value": "a"},
            {"name": "B", "value": "$(A)$(C)"},
            {"name": "C", "value": "c"},
            {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        ]);
        for (word, expected) in [
            ("$(A)/$(C)", "a/c"),
            ("$(B)", "a$(C)"),
            ("$(IP) $(NONE)", "$(IP) $(NONE)"),
            ("$$(A) $$$(A)", "$(A) $a"),
            ("$A ${A} $(A $$ $", "$A ${A} $(A $ $"),
        ] {
            assert_eq!(expand(&[word.into()], env.items("")), [expected]);
            assert_eq!(expand(&[escape(word)], env.items("")), [word]);
        }
    }
}
