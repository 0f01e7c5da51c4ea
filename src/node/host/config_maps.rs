//! Reads and changes kubeadm's ConfigMaps, with whichever of the node's kubeconfigs is allowed to.

use std::{path::PathBuf, time::Duration};

use serde_json::Value;

use super::view::View;
use crate::{
    apiserver::Client, base::finding::Finding, kubeconfig::Loader,
    process::command_line::CommandLine,
};

pub(crate) const KUBEADM_CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";

pub(crate) struct ConfigMaps {
    /// The kubeconfigs to try, in order.
    pub(crate) kubeconfigs: Vec<PathBuf>,
    pub(crate) timeout: Duration,
}

impl ConfigMaps {
    /// Returns `None` if the cluster has no such ConfigMap.
    pub(crate) async fn get(&self, path: &str) -> Result<Option<Value>, String> {
        self.with_any(async |client| client.get(path, "get configmaps").await).await
    }

    pub(crate) async fn patch(&self, path: &str, patch: &Value) -> Result<(), String> {
        self.with_any(async |client| client.patch(path, patch.clone(), "patch configmaps").await)
            .await
    }

    /// If the request fails with every kubeconfig, the error is that of the first.
    async fn with_any<T>(
        &self,
        request: impl AsyncFn(&mut Client) -> Result<T, Finding>,
    ) -> Result<T, String> {
        let mut first_error = None;
        for path in &self.kubeconfigs {
            let attempt = async {
                let source = View::host().source(&CommandLine::default(), path);
                request(&mut Client::new(Loader::new(source).load()?, self.timeout)).await
            };
            match attempt.await {
                Ok(answer) => return Ok(answer),
                Err(finding) => first_error.get_or_insert(finding.detail.to_string()),
            };
        }
        Err(first_error.unwrap_or("no administrator's kubeconfig on this node works".into()))
    }
}
