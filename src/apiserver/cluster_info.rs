//! The ConfigMap from which a joining node learns the cluster's CA.

pub(crate) const PATH: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
/// The annotation with the time at which `renew --extend-ca` extended the cluster's CA, in RFC 3339.
pub(crate) const EXTENDED_AT: &str = "kube-authprobe/ca-extended-at";
/// The annotation with the expiry that the cluster's CA had before that, in RFC 3339.
pub(crate) const OLD_EXPIRY: &str = "kube-authprobe/ca-old-expiry";
