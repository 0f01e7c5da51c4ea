//! Brings kubeadm's ConfigMaps up to date, from which a joining node takes its CA and its names.

use serde_json::{Value, json};

use super::edits::Edits;
use crate::{
    apiserver::cluster_info::{self, EXTENDED_AT, OLD_EXPIRY},
    base::{text, yaml},
    node::{
        host::{
            config_maps::{ConfigMaps, KUBEADM_CONFIG},
            pem_file::{self, Pem},
            progress::Failure,
        },
        inventory::{Inventory, pki::Authority},
        plan::Publication,
    },
};

/// The nodes of a cluster extend their CA one after another, so their copies differ a little. Only
/// a copy that is older than this is the one from before the extension.
const SAME_EXTENSION: i64 = 365 * 86_400;

pub(super) async fn publish(
    publication: &Publication,
    inventory: &Inventory,
    config_maps: &ConfigMaps,
) -> Result<(), Failure> {
    let (name, path, field) = match publication {
        Publication::Authority(_) => ("cluster-info", cluster_info::PATH, "/data/kubeconfig"),
        Publication::Names(_) => ("kubeadm-config", KUBEADM_CONFIG, "/data/ClusterConfiguration"),
    };
    let update = async {
        let map = config_maps.get(path).await?.ok_or("it is gone")?;
        let old = map.pointer(field).and_then(Value::as_str).ok_or("it has lost its data")?;
        let mut patch = match publication {
            Publication::Authority(index) => {
                let authority = inventory.pki.authorities.get(*index).ok_or("the CA is gone")?;
                with_authority(old, authority, inventory.now)?
            }
            Publication::Names(names) => with_names(old, names)?,
        };
        // With this, the apiserver refuses the patch if somebody has changed the object meanwhile.
        if let Some(Value::Object(metadata)) = patch.get_mut("metadata") {
            metadata.insert(
                "resourceVersion".into(),
                map.pointer("/metadata/resourceVersion").cloned().into(),
            );
        }
        config_maps.patch(path, &patch).await
    };
    update
        .await
        .map_err(|why: String| Failure(format!("cannot update the ConfigMap {name}: {why}")))
}

/// Running pods keep the old copy of the CA, so the annotations tell `status` which those are.
fn with_authority(kubeconfig: &str, authority: &Authority, now: i64) -> Result<Value, String> {
    let best = &authority.best;
    let block = Edits::default().block(&best.place).map_err(|why| why.0)?;
    let mut new = kubeconfig.as_bytes().to_vec();
    let mut annotations = json!({EXTENDED_AT: text::timestamp(now)});
    for copy in Pem::all_in("cluster-info".as_ref(), kubeconfig.as_bytes()).certificates() {
        let old = &copy.certificate;
        let Some(place) = copy.place.block.filter(|_| old.is_same_ca(&best.certificate)) else {
            continue;
        };
        if old.not_after <= best.certificate.not_after {
            new = pem_file::replace(&new, place, &block);
        }
        if old.not_after < best.certificate.not_after - SAME_EXTENSION {
            annotations = json!({EXTENDED_AT: text::timestamp(now), OLD_EXPIRY: text::timestamp(old.not_after)});
        }
    }
    Ok(
        json!({"metadata": {"annotations": annotations}, "data": {"kubeconfig": String::from_utf8_lossy(&new)}}),
    )
}

fn with_names(settings: &str, names: &[String]) -> Result<Value, String> {
    let mut settings =
        yaml::parse(settings.as_bytes()).map_err(|why| why.detail.to_string())?.to_json();
    let mut list = &mut settings;
    for (field, empty) in [("apiServer", json!({})), ("certSANs", json!([]))] {
        list =
            list.as_object_mut().ok_or("it is not a mapping")?.entry(field).or_insert(Value::Null);
        if list.is_null() {
            *list = empty;
        }
    }
    list.as_array_mut()
        .ok_or("certSANs is not a list")?
        .extend(names.iter().cloned().map(Value::from));
    let text = yaml::write(&settings).map_err(|why| why.to_string())?;
    Ok(json!({"metadata": {}, "data": {"ClusterConfiguration": text}}))
}
