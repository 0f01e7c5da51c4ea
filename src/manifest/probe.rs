//! Where the sidecar listens, and the liveness probe that is pointed there.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde_json::{Value, json};

use super::{
    error::{Error, refuse},
    json::{self, Fields},
    options::Options,
    target::Target,
    variables,
};
use crate::process::command_line::Component;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// Those of etcd, the apiserver, kubelet and the two components. After a reboot a sidecar could take
/// one before its owner does.
const CONTROL_PLANE_PORTS: [u16; 7] = [2379, 2380, 2381, 6443, 10250, 10257, 10259];
const OFFER_SIGNAL: &str = "use --mode signal, which leaves the probe alone";

pub(super) struct Ports {
    /// The value of `--listen`.
    pub(super) listen: String,
    /// The address that kubelet asks. Without one, it asks the pod's.
    host: Option<IpAddr>,
    pub(super) port: u16,
    /// The port of `--metrics-listen`.
    pub(super) metrics: Option<u16>,
}

impl Ports {
    pub(super) fn choose(target: &Target<'_>, options: &Options) -> Result<Self, Error> {
        let default_port = options.port.unwrap_or(match target.command_line.component() {
            // Both components are on the host's network, so their sidecars need two ports.
            Some(Component::ControllerManager) => 10277,
            Some(Component::Scheduler) | None => 10279,
        });
        let default_host = if target.on_host_network() { "127.0.0.1" } else { "" };
        let default = format!("{default_host}:{default_port}");
        let listen = options.flag("--listen").unwrap_or(&default);
        let (host, port) = split("--listen", listen)?;
        let host = match host.filter(|host| !host.is_unspecified()) {
            None => target.on_host_network().then_some(LOOPBACK),
            Some(host) if target.on_host_network() => Some(host),
            Some(_) => {
                return refuse(format!(
                    "kubelet cannot reach --listen={listen} in a pod with its own network: \
                     give -- --listen=:{port}"
                ));
            }
        };
        let metrics = options
            .flag("--metrics-listen")
            .filter(|address| !address.is_empty())
            .map(|address| split("--metrics-listen", address));
        let metrics = metrics.transpose()?.map(|(_, port)| port);
        let mut taken = ports_in_use(target);
        for (flag, port) in [("--listen", Some(port)), ("--metrics-listen", metrics)] {
            let Some(port) = port else { continue };
            if taken.contains(&port) {
                return refuse(format!(
                    "port {port} is in use: choose another with -- {flag}=ADDRESS"
                ));
            }
            taken.push(port);
        }
        Ok(Self { listen: listen.into(), host, port, metrics })
    }

    /// Where a process in the pod's network reaches the sidecar.
    pub(super) fn address(&self) -> SocketAddr {
        SocketAddr::new(self.host.unwrap_or(LOOPBACK), self.port)
    }

    /// The port is a number, as a name resolves only in the container that is probed.
    pub(super) fn http_get(&self, path: &str) -> Value {
        json::mapping([
            ("host", json!(self.host)),
            ("path", path.into()),
            ("port", self.port.into()),
            ("scheme", "HTTP".into()),
        ])
    }
}

fn split(flag: &str, address: &str) -> Result<(Option<IpAddr>, u16), Error> {
    let (host, port) = address.rsplit_once(':').unwrap_or_default();
    let host = match host {
        "" => Ok(None),
        "localhost" => Ok(Some(LOOPBACK)),
        _ => host.trim_matches(['[', ']']).parse().map(Some),
    };
    match (host, port.parse()) {
        (Ok(host), Ok(port @ 1..)) => Ok((host, port)),
        _ => refuse(format!("{flag} needs a fixed address and port, such as :10279")),
    }
}

fn ports_in_use(target: &Target<'_>) -> Vec<u16> {
    let containers = || target.pod.items("/spec/containers").iter();
    let declared = containers().flat_map(|container| container.items("/ports"));
    let declared = declared.map(|port| port.at("/containerPort"));
    let probed = containers().flat_map(|container| {
        ["liveness", "readiness", "startup"]
            .map(|kind| container.at(&format!("/{kind}Probe/httpGet/port")))
    });
    let secure = target.command_line.secure_address().map(|address| address.port());
    let reserved = CONTROL_PLANE_PORTS.into_iter().filter(|_| target.on_host_network());
    declared.chain(probed).filter_map(number).chain(secure).chain(reserved).collect()
}

/// A port that is written as a number. kubelet also takes one in quotes.
pub(super) fn number(port: &Value) -> Option<u16> {
    match port {
        Value::String(text) => text.parse().ok(),
        // Go reads 10259.0 as a whole number.
        _ => port.as_f64()?.to_string().parse().ok(),
    }
}

/// The value for `--target-health`: the URL that the target's liveness probe asks, if it has one.
pub(super) fn target_health(
    target: &Target<'_>,
    options: &Options,
) -> Result<Option<String>, Error> {
    let probe = target.container.at("/livenessProbe");
    let get = probe.at("/httpGet");
    if probe.is_null() {
        return Ok(None);
    }
    if get.is_null() {
        return refuse(format!("the liveness probe is not an httpGet: {OFFER_SIGNAL}"));
    }
    if let Some(given) = options.flag("--target-health") {
        return Ok(Some(given.into()));
    }
    if !get.items("/httpHeaders").is_empty() {
        return refuse(format!(
            "the sidecar cannot send the liveness probe's httpHeaders: {OFFER_SIGNAL}"
        ));
    }
    let named = || target.container.named("/ports", get.at("/port").as_str()?);
    let Some(port) = number(get.at("/port")).or_else(|| number(named()?.at("/containerPort")))
    else {
        return refuse(
            "the liveness probe's port is not one of the container's: give -- --target-health=URL",
        );
    };
    let host = match get.text("/host") {
        "" => bound_address(target)?.to_string(),
        host => host.into(),
    };
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let scheme = if get.text("/scheme") == "HTTPS" { "https" } else { "http" };
    let path = get.text("/path");
    let slash = if path.starts_with('/') { "" } else { "/" };
    Ok(Some(variables::escape(&format!("{scheme}://{host}:{port}{slash}{path}"))))
}

/// A probe without a host asks the pod's address, which the manifest does not show. Go serves a
/// wildcard address in both IP families, so 127.0.0.1 stands in, even where IPv6 is switched off.
fn bound_address(target: &Target<'_>) -> Result<IpAddr, Error> {
    match target.command_line.flag("bind-address").map(str::parse::<IpAddr>) {
        Some(Ok(address)) if !address.is_unspecified() => Ok(address),
        Some(Ok(_)) | None => Ok(LOOPBACK),
        Some(Err(_)) => refuse(format!(
            "the manifest does not show the --bind-address that the liveness probe asks: \
             give -- --target-health=URL, or {OFFER_SIGNAL}"
        )),
    }
}
