//! `scripts/release` with the real cosign, crane and syft, and then the commands of `docs/releases.md`.

use std::{env, fs, io::ErrorKind, net::UdpSocket, process::Command};

use serde_json::{Value, json};

use crate::{
    dns::shell_block,
    lab::{CURRENT, SLOW, binary, command, in_empty_lab, run, shipped, status_of, succeed, tools},
    support::{
        assert_has,
        process::{Ended, Running, finish},
        wait_up_to,
    },
};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const REGISTRY: &str = "127.0.0.1:5000";
const REPOSITORY: &str = "127.0.0.1:5000/owner/kube-authprobe";

/// A shell that has the release tools.
fn shell(script: &str) -> Command {
    let path = format!("{}:{}", tools().join("release/bin").display(), env::var("PATH").unwrap());
    let mut shell = command("bash -c");
    shell.arg(script).env("PATH", path).env("HOME", env::current_dir().unwrap());
    shell.env("COSIGN_PASSWORD", "throw-away").env("IMAGE", format!("{REPOSITORY}:{VERSION}"));
    shell
}

/// Writes the archive that the workflow's `docker save` would.
fn write_image(arch: &str, program: &[u8]) {
    fs::write("kube-authprobe", program).unwrap();
    run("tar --remove-files --mode=755 -cf layer.tar kube-authprobe");
    let layer = format!("sha256:{}", &run("sha256sum layer.tar")[..64]);
    let config = json!({"architecture": arch, "os": "linux", "rootfs": {"type": "layers", "diff_ids": [layer]}});
    fs::write("config.json", config.to_string()).unwrap();
    let manifest = json!([{"Config": "config.json", "Layers": ["layer.tar"]}]);
    fs::write("manifest.json", manifest.to_string()).unwrap();
    run(&format!(
        "tar -cf dist/kube-authprobe-image-{arch}.tar layer.tar config.json manifest.json"
    ));
}

fn release(tag: &str, key: &str) -> Ended {
    let mut script = shell(&format!("\"$0\" {tag} {REGISTRY}/Owner/Kube-Authprobe"));
    script.arg(shipped("../scripts/release"));
    finish(script.env("COSIGN_PRIVATE_KEY", fs::read_to_string(key).unwrap_or_default()))
}

/// Runs a block of the manual in a folder with the release's files, once `tampering` has run there.
fn as_a_user(block: &str, tampering: &str) -> Ended {
    let download = "rm -rf user && cp -r dist user && cp cosign.pub user && cd user";
    succeed(&mut shell(&format!("{download} && {tampering}")));
    finish(shell(&shell_block("releases.md", block)).current_dir("user"))
}

fn a_wrong_release_publishes_nothing(amd64: &[u8], arm64: &[u8]) {
    let tag = format!("v{VERSION}");
    write_image("amd64", amd64);
    write_image("arm64", amd64);
    assert_has(release(&tag, "cosign.key"), &["exit Some(1)", "is not built for arm64"]);
    write_image("arm64", arm64);
    assert_has(release("v9.9.9", "cosign.key"), &["exit Some(1)", "the release is 9.9.9"]);
    assert_has(release(&tag, "absent.key"), &["exit Some(1)", "COSIGN_PRIVATE_KEY is not set"]);
    assert_has(release(&tag, "other.key"), &["exit Some(1)", "cosign.pub does not belong"]);
    assert_eq!(succeed(&mut shell(&format!("crane catalog {REGISTRY}"))), "");
}

fn only_untouched_files_verify() {
    assert_has(
        as_a_user("verify-blob", "true"),
        &["exit Some(0)", "linux-arm64: OK", "spdx.json: OK"],
    );
    assert_has(run("user/kube-authprobe --version"), &[VERSION]);
    let altered = "echo >>kube-authprobe-linux-amd64";
    for tampering in [
        altered,
        &format!("{altered} && sha256sum kube-authprobe* >SHA256SUMS"),
        "cp ../other.pub cosign.pub",
    ] {
        assert_eq!(as_a_user("verify-blob", tampering).code, Some(1), "{tampering}");
        assert!(!fs::exists("user/kube-authprobe").unwrap());
    }
}

fn only_the_untouched_image_verifies() {
    assert_has(as_a_user("$IMAGE", "true"), &["exit Some(0)"]);
    for arch in ["amd64", "arm64"] {
        let pull =
            format!("crane export --platform linux/{arch} $IMAGE - | tar -xO kube-authprobe");
        succeed(&mut shell(&format!("{pull} | cmp - dist/kube-authprobe-linux-{arch}")));
    }
    assert_ne!(as_a_user("$IMAGE", "cp ../other.pub cosign.pub").code, Some(0));
    let replaced =
        as_a_user("$IMAGE", "crane mutate --annotation altered=yes $IMAGE-amd64 --tag $IMAGE");
    assert_ne!(replaced.code, Some(0));
    assert_has(replaced, &["no signatures found"]);
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_release_verifies_as_the_manual_says_and_an_altered_one_does_not() {
        in_empty_lab(CURRENT, |_| {
            // This is the lab's resolver, where a tool that wanted any outside host would ask first.
            let resolver = UdpSocket::bind("127.0.0.1:53").unwrap();
            let _registry = Running::start(&mut shell(&format!(
                "exec crane registry serve --address {REGISTRY}"
            )));
            wait_up_to(SLOW, || {
                (status_of(&format!("http://{REGISTRY}/v2/")) == 200)
                    .then_some(())
                    .ok_or("no registry".into())
            });
            succeed(&mut shell(
                "cosign generate-key-pair && cosign generate-key-pair --output-key-prefix other",
            ));
            fs::copy(shipped("../Cargo.lock"), "Cargo.lock").unwrap();
            fs::create_dir("dist").unwrap();
            // No arm64 binary is built for this test. Its stand-in differs in the ELF header's processor.
            let amd64 = fs::read(binary()).unwrap();
            let mut arm64 = amd64.clone();
            arm64[18] = 183;

            a_wrong_release_publishes_nothing(&amd64, &arm64);
            assert_has(release(&format!("v{VERSION}"), "cosign.key"), &["exit Some(0)"]);
            let sbom: Value =
                serde_json::from_slice(&fs::read("dist/kube-authprobe.spdx.json").unwrap())
                    .unwrap();
            assert_has(&sbom["packages"], &["pkg:cargo/rustls@", "pkg:cargo/aws-lc-sys@"]);
            only_untouched_files_verify();
            only_the_untouched_image_verifies();

            resolver.set_nonblocking(true).unwrap();
            let asked = resolver.recv(&mut [0; 512]).map_err(|error| error.kind());
            assert_eq!(asked, Err(ErrorKind::WouldBlock), "a tool looked up a name");
        });
    }
}
