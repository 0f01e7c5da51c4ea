//! The ports on which the sidecar listens.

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
};
use crate::{net::ListenAddress, process::command_line::Component};

pub(super) const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// The ports of etcd, the apiserver, kubelet and the two components. They are refused because, after
/// a reboot, a sidecar could bind one before its owner does.
const CONTROL_PLANE_PORTS: [u16; 7] = [2379, 2380, 2381, 6443, 10250, 10257, 10259];
/// The ports for all other pods on the host's network. Each pod takes an even port, and the next
/// one for metrics.
const OTHER_PORTS: Range<u16> = 10400..10600;

#[derive(Default)]
pub(super) struct Ports {
    /// The value of `--listen`.
    pub(super) listen: String,
    /// The address that kubelet probes. `None` means the pod's IP address.
    host: Option<IpAddr>,
    pub(super) port: u16,
    /// The value of `--metrics-listen`.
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

    /// A probe's `httpGet` for this path on the sidecar. The port is a number, because a port's
    /// name resolves only in the container that is probed.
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
/// host's network gets a port from a hash of its name, so that a clash is unlikely.
fn default_port(pod: &Pod<'_>, target: &Target<'_>) -> u16 {
    let line = &target.command_line;
    let (port, secure_port) = match line.component() {
        Some(Component::ControllerManager) => (10277, "10257"),
        Some(Component::Scheduler) | None => (10279, "10259"),
    };
    // A second scheduler on a node has both another name and another secure port.
    let is_first_of_node = line.component().is_some_and(|component| {
        pod.name() == component.name()
            || line.flag("secure-port").is_none_or(|given| given == secure_port)
    });
    if !target.on_host_network() || (target.is_bare() && is_first_of_node) {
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
