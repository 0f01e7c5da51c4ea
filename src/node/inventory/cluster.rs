//! What the cluster's ConfigMaps say about certificates.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    apiserver::cluster_info,
    base::yaml,
    node::host::{
        config_maps::{ConfigMaps, KUBEADM_CONFIG},
        pem_file::Pem,
    },
    tls::Certificate,
};

/// Each field is `Ok(None)` if the cluster has no such ConfigMap, or if it was not asked.
#[derive(Clone)]
pub(crate) struct Cluster {
    pub(crate) settings: Result<Option<Settings>, String>,
    /// The CAs in `cluster-info`, which a joining node trusts.
    pub(crate) published: Result<Option<Vec<Arc<Certificate>>>, String>,
}

/// A part of kubeadm's ClusterConfiguration.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    /// `certificateValidityPeriod`, in seconds.
    pub(crate) validity: Option<i64>,
    /// `apiServer.certSANs`.
    pub(crate) names: Vec<String>,
}

impl Default for Cluster {
    fn default() -> Self {
        Self { settings: Ok(None), published: Ok(None) }
    }
}

impl Cluster {
    pub(super) async fn ask(config_maps: &ConfigMaps) -> Self {
        let field = async |path, pointer| {
            let map = config_maps.get(path).await?;
            Ok::<_, String>(map.and_then(|map| Some(map.pointer(pointer)?.as_str()?.to_owned())))
        };
        let (settings, published) = tokio::join!(
            field(KUBEADM_CONFIG, "/data/ClusterConfiguration"),
            field(cluster_info::PATH, "/data/kubeconfig"),
        );
        let authorities = |kubeconfig: String| {
            let pem = Pem::all_in("cluster-info".as_ref(), kubeconfig.as_bytes());
            pem.certificates().map(|stored| stored.certificate).collect()
        };
        Self {
            settings: settings.and_then(|text| text.as_deref().map(Settings::parse).transpose()),
            published: published.map(|text| text.map(authorities)),
        }
    }
}

impl Settings {
    /// `text` is kubeadm's configuration, which may have several YAML documents.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut cluster = None;
        for document in text.split("\n---") {
            let value = yaml::parse(document.as_bytes()).map_err(|why| why.detail.to_string())?;
            let value = value.to_json();
            if value.get("kind").is_some_and(|kind| kind == "ClusterConfiguration") {
                cluster.get_or_insert(value);
            }
        }
        let cluster = cluster.ok_or("it has no ClusterConfiguration")?;
        let period = cluster.get("certificateValidityPeriod").filter(|period| !period.is_null());
        let names = cluster.pointer("/apiServer/certSANs").and_then(Value::as_array);
        Ok(Self {
            validity: period.map(seconds_in).transpose()?,
            names: names.into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect(),
        })
    }
}

fn seconds_in(period: &Value) -> Result<i64, &'static str> {
    let period = period.as_str().and_then(|text| humantime::parse_duration(text).ok());
    let seconds = period.and_then(|period| u32::try_from(period.as_secs()).ok());
    let seconds = seconds.filter(|seconds| *seconds > 0).map(i64::from);
    seconds.ok_or("certificateValidityPeriod is not a duration such as 8760h")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_settings_come_from_the_clusters_document() {
        let cluster = "kind: InitConfiguration\r\n--- # next\r\nkind: ClusterConfiguration\r\n";
        let with = |line: &str| Settings::parse(&format!("{cluster}{line}"));
        assert_eq!(with(""), Ok(Settings::default()));
        assert_eq!(with("certificateValidityPeriod: 1h15m0s").unwrap().validity, Some(4500));
        assert_eq!(with("apiServer: {certSANs: [a, b]}").unwrap().names, ["a", "b"]);
        assert!(with("certificateValidityPeriod: 12").unwrap_err().contains("not a duration"));
        assert!(Settings::parse("kind: Config").unwrap_err().contains("no ClusterConfiguration"));
    }
}
