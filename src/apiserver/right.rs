//! An RBAC permission that the client must have: the value of `--require`.

use std::{fmt, str::FromStr};

use serde_json::{Value, json};

use crate::base::text;

#[derive(Clone, Debug)]
pub(crate) struct Right {
    text: String,
    attributes: Value,
}

/// Builds a SelfSubjectAccessReview, which asks whether the caller has the permission with these
/// attributes.
pub(super) fn review(attributes: &Value) -> Value {
    json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": attributes},
    })
}

impl Right {
    pub(super) fn review(&self) -> Value {
        review(&self.attributes)
    }

    /// Builds a SubjectAccessReview about the anonymous user, who is not allowed to send a
    /// SelfSubjectAccessReview.
    pub(super) fn review_of_anonymous(&self) -> Value {
        json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {
                "resourceAttributes": self.attributes,
                "user": "system:anonymous",
                "groups": ["system:unauthenticated"],
            },
        })
    }
}

impl FromStr for Right {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected 'VERB RESOURCE[.GROUP][/SUBRESOURCE] [namespace=NS] [name=N]'";
        if text.contains(['"', '\'', '`', '“', '”', '‘', '’', '[', ']']) {
            return Err(
                "a permission must not contain quotes or brackets; only a shell removes quotes",
            );
        }
        let mut words: Vec<_> = text.split_whitespace().map(String::from).collect();
        // Verbs and resources are in lower case, so RBAC would deny `GET Pods`.
        words.iter_mut().take(2).for_each(|word| word.make_ascii_lowercase());
        let [verb, target, options @ ..] = words.as_slice() else {
            return Err(FORM);
        };
        let (resource, subresource) = target.split_once('/').unwrap_or((target, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let stray = verb.contains('=') || target.contains('=') || subresource.contains('/');
        if resource.is_empty() || target.ends_with(['/', '.']) || stray {
            return Err(FORM);
        }
        let mut namespace = "";
        let mut name = "";
        for option in options {
            match option.split_once('=') {
                Some((_, "")) => return Err(FORM),
                Some(("namespace", value)) if namespace.is_empty() => namespace = value,
                Some(("name", value)) if name.is_empty() => name = value,
                _ => return Err(FORM),
            }
        }
        Ok(Self {
            text: text::one_line(&words.join(" ")),
            attributes: json!({
                "verb": verb, "group": group, "resource": resource, "subresource": subresource,
                "namespace": namespace, "name": name,
            }),
        })
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_reaches_the_review() {
        let right: Right =
            "get leases.coordination.k8s.io/status name=a.b namespace=n".parse().unwrap();
        let expected = json!({
            "verb": "get", "group": "coordination.k8s.io", "resource": "leases",
            "subresource": "status", "namespace": "n", "name": "a.b",
        });
        assert_eq!(right.attributes, expected);
    }

    #[test]
    fn other_forms_are_refused() {
        for text in [
            "",
            "get",
            "get /x",
            "get a/",
            "get a/b/c",
            "get a b",
            "get a name=",
            "get name=a",
            "get a name=b name=c",
        ] {
            assert!(text.parse::<Right>().is_err(), "{text}");
        }
    }
}
