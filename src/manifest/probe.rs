//! Where the sidecar listens, and the liveness probe that is pointed there.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    ops::Range,
};

use serde_json::{Value, json};

use super::{
    error::{Error, refuse},
    json::{self, Fields},
    options::Options,
    pod::Pod,
    target::Target,
    variables,
};
use crate::{net::ListenAddress, process::command_line::Component};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// Those of etcd, the apiserver, kubelet and the two components. After a reboot a sidecar could take
/// one before its owner does.
const CONTROL_PLANE_PORTS: [u16; 7] = [2379, 2380, 2381, 6443, 10250, 10257, 10259];
/// For other pods on the host's network. Each takes an even port, and the next one for metrics.
const OTHER_PORTS: Range<u16> = 10400..10600;
const OFFER_SIGNAL: &str = "use --mode signal, which leaves the probe alone";

#[derive(Default)]
pub(super) struct Ports {
    /// The value of `--listen`.
    pub(super) listen: String,
    /// The address that kubelet asks. Without one, it asks the pod's.
    host: Option<IpAddr>,
    pub(super) port: u16,
    /// The value of `--metrics-listen`, and its port.
    pub(super) metrics_listen: Option<String>,
    pub(super) metrics: Option<u16>,
}

impl Ports {
    pub(super) fn choose(
        pod: &Pod<'_>,
        target: &Target<'_>,
        options: &Options,
    ) -> Result<Self, Error> {
        let default_port = default_port(pod, target);
        let default_host = if target.on_host_network() { "127.0.0.1" } else { "" };
        let default = format!("{default_host}:{}", options.port.unwrap_or(default_port));
        let listen = options.flag("--listen").unwrap_or(&default);
        let address = parse_address("--listen", listen)?;
        let port = address.port();
        let host = match address.ip() {
            None => target.on_host_network().then_some(LOOPBACK),
            Some(host) if target.on_host_network() => Some(host),
            Some(_) => {
                return refuse(format!(
                    "kubelet cannot reach --listen={listen} in a pod with its own network: \
                     give -- --listen=:{port}"
                ));
            }
        };
        let default = (options.metrics == Some(true)).then(|| format!(":{}", default_port + 1));
        let metrics_listen = options.flag("--metrics-listen").map(String::from).or(default);
        let metrics_listen = metrics_listen.filter(|address| !address.is_empty());
        let metrics = metrics_listen.as_ref().map(|text| parse_address("--metrics-listen", text));
        let metrics = metrics.transpose()?.map(ListenAddress::port);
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
        Ok(Self { listen: listen.into(), host, port, metrics_listen, metrics })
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

/// A node has one static pod of each component, and those have fixed ports. Any other pod on the
/// host's network gets a port from a hash of its name, so that it is unlikely to meet another.
fn default_port(pod: &Pod<'_>, target: &Target<'_>) -> u16 {
    let line = &target.command_line;
    let (port, secure_port) = match line.component() {
        Some(Component::ControllerManager) => (10277, "10257"),
        Some(Component::Scheduler) | None => (10279, "10259"),
    };
    // A second scheduler must leave the first one its name and its secure port.
    let is_the_nodes = line.component().is_some_and(|component| {
        pod.name() == component.name()
            || line.flag("secure-port").is_none_or(|it| it == secure_port)
    });
    if !target.on_host_network() || (target.is_pod() && is_the_nodes) {
        return port;
    }
    let hash = json::hash(&json!([pod.namespace(), pod.name()]));
    let number = u16::from_str_radix(hash.get(..4).unwrap_or_default(), 16).unwrap_or_default();
    OTHER_PORTS.start + number % (OTHER_PORTS.end - OTHER_PORTS.start) / 2 * 2
}

fn parse_address(flag: &str, text: &str) -> Result<ListenAddress, Error> {
    let address = text.parse().ok().filter(|address: &ListenAddress| address.port() != 0);
    address
        .ok_or_else(|| Error::new(format!("{flag} needs a fixed address and port, such as :10279")))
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
    let bracketed = |host: &str| if host.contains(':') { format!("[{host}]") } else { host.into() };
    let host = match (get.text("/host"), own_address(target, port)) {
        // The sidecar takes an address of either family in brackets.
        ("", None) => "[$(POD_IP)]".into(),
        ("", Some(address)) => bracketed(&address.to_string()),
        (host, _) => variables::escape(&bracketed(host)),
    };
    let scheme = if get.text("/scheme") == "HTTPS" { "https" } else { "http" };
    let path = variables::escape(get.text("/path"));
    let slash = if path.starts_with('/') { "" } else { "/" };
    Ok(Some(format!("{scheme}://{host}:{port}{slash}{path}")))
}

/// The address of a component's secure port, if that is the probed port and the manifest shows it.
/// Go serves a wildcard address in both IP families, so 127.0.0.1 stands in, even without IPv6.
fn own_address(target: &Target<'_>, port: u16) -> Option<IpAddr> {
    let line = &target.command_line;
    line.component()?;
    line.secure_address().filter(|secure| secure.port() == port)?;
    let bound: IpAddr = line.flag("bind-address").unwrap_or("0.0.0.0").parse().ok()?;
    Some(if bound.is_unspecified() { LOOPBACK } else { bound })
}
