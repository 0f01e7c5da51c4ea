//! Events on the sidecar's own pod, which `kubectl describe` shows.

use std::{fmt, str::FromStr};

/// The value of `--events-for`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pod {
    namespace: String,
    name: String,
    uid: String,
}

impl FromStr for Pod {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains("$(") {
            return Err("kubelet left a $(VARIABLE) as it is: define it in this container's env");
        }
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
        let is_name = |part: &&str| {
            part.len() <= 253
                && part.starts_with(char::is_alphanumeric)
                && part.chars().all(allowed)
        };
        match text.split('/').collect::<Vec<_>>()[..] {
            [namespace, name, uid] if [namespace, name, uid].iter().all(is_name) => {
                Ok(Self { namespace: namespace.into(), name: name.into(), uid: uid.into() })
            }
            _ => Err("expected NAMESPACE/POD/UID"),
        }
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.name, self.uid)
    }
}
