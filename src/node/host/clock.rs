//! Whether the host's clock can be trusted.

use super::command::run;

/// Reads the kernel's flag through `timedatectl status`, which every version of systemd has. The
/// line is `NTP synchronized: yes` in old versions, and `System clock synchronized: yes` in new ones.
pub(crate) async fn is_synchronised() -> bool {
    run("timedatectl", &["status"]).await.is_ok_and(|status| status.contains("synchronized: yes"))
}
