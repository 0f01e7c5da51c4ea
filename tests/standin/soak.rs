//! On demand: the static binary for ten minutes, while credentials and targets come and go.

use crate::{
    Scene,
    support::{
        process::{Sidecar, descriptors, isolated, memory},
        secs, throughout,
    },
};

#[test]
#[ignore = "takes ten minutes: scripts/soak"]
fn ten_minutes_leave_memory_and_descriptors_flat() {
    let scene = Scene::new();
    let mut program =
        isolated(std::env::var_os("AUTHPROBE_TEST_BINARY").expect("run scripts/soak"));
    program.args([
        "--interval=100ms",
        "--require=get pods",
        "--target-process",
        &scene.target_name(),
    ]);
    let sidecar = Sidecar::start(program.arg("--kubeconfig").arg(scene.path("config")));
    let pid = sidecar.process.child.id();
    let mut samples = Vec::new();
    for _minute in 0..10 {
        let mut fewest = usize::MAX;
        for _turn in 0..20 {
            let _target = scene.start_target(&sidecar);
            scene.set(&scene.api.config());
            throughout(secs(3), || {
                assert_eq!((sidecar.get("/healthz").0, sidecar.get("/metrics").0), (200, 200));
                fewest = fewest.min(descriptors(pid));
            });
        }
        samples.push((memory(pid, "VmRSS"), fewest));
    }
    println!(
        "{} rounds; KiB and descriptors, each minute: {samples:?}",
        sidecar.status()["rounds"]
    );
    let (first, last) = (samples[1], samples[9]);
    assert!(last.0 <= first.0 + 256 && last.1 <= first.1);
}
