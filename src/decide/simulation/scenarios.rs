//! The ways to run the sidecar that are simulated, each with the rates that were measured for it.

use super::setup::{HealthUrl, Setup, View};
use crate::decide::verdict::Condition::{Broken, Curable, Renewed, Unavailable};

pub(super) struct Scenario {
    pub(super) name: &'static str,
    /// No flag is given, so a single harmful restart fails the test. The one exception is in
    /// `Oracle::harm_is_unavoidable`.
    pub(super) is_default: bool,
    pub(super) adjust: fn(&mut Setup),
    /// The counts per 100,000 histories, in the order of `Count::ALL`. A run prints these.
    pub(super) measured: [u64; 7],
}

pub(super) const SCENARIOS: [Scenario; 8] = [
    Scenario {
        name: "`install`",
        is_default: true,
        adjust: |setup| {
            setup.restart_on = &[Curable];
            setup.by_signal = true;
        },
        measured: [21515, 0, 1, 1939, 10631, 0, 3645],
    },
    Scenario {
        name: "The sidecar, seeing the process",
        is_default: true,
        adjust: |_| (),
        measured: [16490, 0, 1, 1711, 46305, 9111, 3669],
    },
    Scenario {
        name: "The sidecar, seeing the socket",
        is_default: true,
        adjust: |setup| by_socket(setup, false),
        measured: [13675, 0, 0, 1397, 36216, 8898, 6152],
    },
    Scenario {
        name: "The socket, and the sidecar is given the wrong file",
        is_default: true,
        adjust: |setup| by_socket(setup, true),
        measured: [1497, 1565, 5328, 1144, 30979, 9602, 1],
    },
    Scenario {
        name: "The socket, and new files can expire before old ones",
        is_default: false,
        adjust: |setup| {
            by_socket(setup, false);
            setup.lives_vary = true;
        },
        measured: [13412, 210, 36, 1302, 39342, 9174, 5426],
    },
    Scenario {
        name: "Neither process nor socket",
        is_default: false,
        adjust: |setup| setup.view = View::Nothing,
        measured: [1362, 3924, 1386, 2942, 75978, 8892, 12158],
    },
    Scenario {
        name: "`--restart-on=broken,renewed --cooldown=0`",
        is_default: false,
        adjust: |setup| {
            setup.restart_on = &[Broken, Renewed];
            setup.cooldown = 0;
        },
        measured: [18588, 2692, 13822, 2070, 145758, 9840, 1452],
    },
    Scenario {
        name: "`--restart-on=broken,unavailable`",
        is_default: false,
        adjust: |setup| setup.restart_on = &[Broken, Unavailable],
        measured: [19866, 2400, 4270, 5750, 65724, 9806, 2718],
    },
];

fn by_socket(setup: &mut Setup, other_file: bool) {
    setup.view = View::Socket;
    setup.other_file = other_file;
    // With a wrong port, the sidecar would not see the socket.
    if setup.health_url == HealthUrl::WrongPort {
        setup.health_url = HealthUrl::None;
    }
}
