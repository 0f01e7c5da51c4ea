//! A soak test that runs on demand: the real loops, with no pause between rounds, while the
//! credentials rotate.

use std::time::Duration;

use serde_json::json;

use super::{Settings, Sidecar};
use crate::{
    base::finding::ProbeResult,
    kubeconfig::{Loader, Source},
    support::{
        config::replace,
        pki::{SCHEDULER, Template},
        process::{descriptors, memory},
        standin::StandIn,
    },
};

#[tokio::test]
#[ignore = "takes minutes: scripts/soak"]
async fn a_hundred_thousand_rounds_leave_memory_and_descriptors_flat() {
    let apiserver = StandIn::start();
    let folder = tempfile::tempdir().unwrap();
    let (file, pem) = (folder.path().join("config"), folder.path().join("pair.pem"));
    let rotate = |turn: u64| {
        let pair = Template::client(SCHEDULER).signed_by(&apiserver.ca);
        replace(&pem, format!("{}{}", pair.cert, pair.key));
        let files = json!({"client-certificate": pem, "client-key": pem});
        let config = if turn.is_multiple_of(4) {
            apiserver.config()
        } else {
            apiserver.config().only(files)
        };
        replace(&file, config.yaml());
    };
    rotate(0);
    // The interval is shorter than a round takes.
    let settings = Settings { interval: Duration::from_millis(1), ..Settings::for_test() };
    let source = Source::find(Some(file.clone()), None, None).unwrap();
    let sidecar = Sidecar::new(settings, Loader::new(source));
    let mut snapshots = sidecar.snapshots();
    let own = std::process::id();

    let watch = async {
        let mut samples = Vec::new();
        for turn in 1..=1000 {
            let now = snapshots.wait_for(|now| now.rounds >= turn * 100).await.unwrap().clone();
            assert_eq!(
                now.held.finding.as_ref().unwrap().result,
                ProbeResult::Ok,
                "{:?}",
                now.held.finding
            );
            assert!(now.restarts.is_empty());
            rotate(turn);
            if turn % 100 == 0 {
                samples.push((memory(own, "VmRSS"), descriptors(own)));
            }
        }
        samples
    };
    let samples = tokio::select! {
        samples = watch => samples,
        _ = sidecar.run() => panic!("the sidecar ended"),
    };
    println!("KiB and descriptors, stand-in included, every 10,000 rounds: {samples:?}");
    let (first, last) = (samples[1], samples[9]);
    assert!(last.0 <= first.0 + 1024 && last.1 <= first.1 + 8);
    assert!(apiserver.state().full_handshakes >= 100_000);
}
