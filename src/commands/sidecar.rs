//! The default command: opens the ports and runs the sidecar.

use humantime::format_duration;
use tracing::info;

use super::Fatal;
use crate::{
    decide::verdict::Condition,
    kubeconfig::Loader,
    sidecar::{
        self, Flags, Sidecar,
        server::{self, Routes},
    },
};

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    flags.validate().map_err(Fatal::Usage)?;
    let loader = Loader::new(flags.probe.client.source()?);
    let source = loader.source().to_string();
    let sidecar = Sidecar::new(flags.settings(), loader);
    let serve = |address, routes| {
        let bound = server::start(address, routes, sidecar.snapshots());
        bound.map(|bound| bound.to_string()).map_err(|error| Fatal::Listen(address, error))
    };
    // The ports open before any file is read, because kubelet counts a refusal as a failure.
    let listen = serve(flags.listen, Routes::All)?;
    let metrics_listen =
        flags.metrics_listen.map(|address| serve(address, Routes::Metrics)).transpose()?;
    let restart_on = Condition::ALL.into_iter().filter(|condition| {
        matches!(condition, Condition::Curable | Condition::Target)
            || flags.restart_on.contains(condition)
    });
    info!(
        version = env!("CARGO_PKG_VERSION"),
        listen,
        metrics_listen,
        source,
        target_process = flags.settings().process.name().unwrap_or("none"),
        restart_on = restart_on.map(Condition::name).collect::<Vec<_>>().join(","),
        restart_by = flags.restart_by.name(),
        dry_run = flags.dry_run,
        failure_threshold = flags.failure_threshold,
        interval = %format_duration(flags.interval),
        cooldown = %format_duration(flags.cooldown),
        "started"
    );
    let sidecar::Remount = sidecar.run().await;
    info!(
        "the target has restarted with a file that this container cannot see: exiting, so that the next container mounts it"
    );
    Ok(0)
}
