//! Finds the URL of the target's liveness probe. In mode `probe`, the sidecar checks that URL in
//! kubelet's place.

use std::net::IpAddr;

use super::{
    error::{Error, refuse},
    json::Fields,
    options::Options,
    ports::{LOOPBACK, number},
    target::Target,
    variables,
};

const OFFER_SIGNAL: &str = "use --mode signal, which leaves the probe alone";

/// The value for `--target-health`, if the target has a liveness probe.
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
