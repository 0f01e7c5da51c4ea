//! The names under which a node reports on its Node object.

/// The type of the Node condition. It is `False` while the node's credentials are well.
pub(crate) const CONDITION: &str = "CredentialProblem";
/// The annotation with the node's soonest expiry, in RFC 3339.
pub(crate) const EXPIRES_ANNOTATION: &str = "kube-authprobe/expires";
