//! Polls the files and searches for the target once a second, or once an interval if that is
//! shorter.

use std::{rc::Rc, sync::atomic::Ordering, time::Duration};

use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::{
    decide::decider::PortTrust,
    net::Scheme,
    process::{answer::SecurePort, command_line::CommandLine, socket},
    sidecar::{
        settings::{AskTarget, RestartBy},
        shared::{Shared, ticker},
        snapshot::Snapshot,
        watcher::{NewTarget, Watcher},
    },
};

/// The pause between the first two reads, so that a writer that was caught half-way can finish.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const UNTRACKED_REMINDER: Duration = Duration::from_secs(600);

/// The sidecar must exit, so that its next container mounts the host's new file.
pub(crate) struct Remount;

pub(crate) async fn run(shared: Rc<Shared>) -> Remount {
    let name = shared.settings.process.name();
    let socket = shared.settings.target_socket();
    let mut watcher = Watcher::new(shared.loader.clone(), name.map(Into::into), socket);
    if !shared.has_polled.get() {
        let first = watcher.read(None).await;
        shared.decider.borrow_mut().poll(first, shared.now());
        sleep(FIRST_PAUSE).await;
    }
    let period = shared.settings.interval.min(Duration::from_secs(1));
    // A native sidecar starts before its target, so the target gets some time to appear.
    let mut warn_at = Instant::now() + (3 * shared.settings.interval).min(15 * period);
    let mut ticker = ticker(period);
    loop {
        ticker.tick().await;
        if let Some(remount) = poll(&shared, &mut watcher).await {
            return remount;
        }
        let failures = shared.snapshot().failures_served.load(Ordering::Relaxed);
        if shared.decider.borrow_mut().gives_up_on_socket(failures, shared.now()) {
            warn!(
                "the socket has outlived the restart that kubelet must have made, so it is not the target's"
            );
            watcher.ignore_sockets();
            shared.secure_port.take();
            shared.publish(Snapshot::forget_target);
        }
        let tracked = shared.snapshot().situation.target.is_tracked();
        if let Some(name) = name.filter(|_| !tracked && Instant::now() >= warn_at) {
            warn_at = Instant::now() + UNTRACKED_REMINDER;
            warn_untracked(name, &watcher.visible_processes().await);
        }
    }
}

async fn poll(shared: &Shared, watcher: &mut Watcher) -> Option<Remount> {
    let held = shared.decider.borrow().held().cloned();
    let (poll, new_target) = watcher.poll(held).await;
    let detached = poll.detached;
    let change = shared.decider.borrow_mut().poll(poll, shared.now());
    let is_first = !shared.has_polled.replace(true);
    match new_target.filter(|_| change.new_target) {
        // The new target started with the host's file, so that file exists and a new sidecar
        // container will get it too.
        Some(new_target) if detached && new_target.started_after_sidecar => return Some(Remount),
        Some(new_target) => adopt_target(shared, new_target),
        None if is_first || shared.decider.borrow().changed() => shared.publish(|_| ()),
        None => {}
    }
    None
}

/// Replaces all that was known about the previous target.
fn adopt_target(
    shared: &Shared,
    NewTarget { handle, command_line, other_kubeconfig, .. }: NewTarget,
) {
    shared.secure_port.replace(secure_port(shared, command_line.as_ref()));
    if shared.settings.restart_by == RestartBy::Signal {
        // A signal does not wait for the target's startup probe, so a target whose port is not open
        // yet must not count as failing. If it never opens the port, its own probes get it
        // restarted.
        shared.decider.borrow_mut().reset_health_url();
    }
    shared.publish(|snapshot| {
        snapshot.forget_target();
        snapshot.target_restarts += u64::from(snapshot.situation.target.is_tracked());
        snapshot.target.handle = handle;
        snapshot.target.other_kubeconfig = other_kubeconfig;
    });
}

/// The port on which `--ask-target auto` asks a new target, if the target can be asked.
fn secure_port(
    shared: &Shared,
    command_line: Option<&CommandLine>,
) -> Option<(SecurePort, PortTrust)> {
    let (settings, source) = (&shared.settings, shared.loader.source());
    // With `--server` or `--context`, the sidecar tests different credentials from those that the
    // target uses for its reviews.
    if settings.ask != AskTarget::Auto || source.is_overridden() {
        return None;
    }
    if let Some(command_line) = command_line {
        return Some((SecurePort::for_asking(command_line, source.file()?)?, PortTrust::Known));
    }
    let is_secure =
        settings.health.as_ref().is_none_or(|health| health.server.scheme == Scheme::Https);
    settings.component().filter(|_| is_secure)?;
    let listener = shared.decider.borrow().situation(shared.now()).target.socket()?;
    Some((SecurePort::at(socket::reachable(listener.address))?, PortTrust::Guessed))
}

fn warn_untracked(name: &str, visible: &str) {
    let cure = match std::process::id() {
        1 => {
            "set shareProcessNamespace: true on the pod, or name the target's port with --target-health"
        }
        _ => "name the target with --target-process, or choose this with --target-process none",
    };
    warn!(name, visible, cure, "no target process is in view, so stale credentials go unnoticed");
}
