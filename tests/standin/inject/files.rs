//! Files as people save them, and input past the limits.

use std::fs::{self, File};

use serde_json::Value;

use super::{assert_refused, input, output, pod, run};
use crate::{
    PROGRAM,
    support::{
        assert_has,
        process::{finish, isolated},
    },
};

#[test]
fn a_file_means_the_same_however_it_was_saved_and_comes_back_as_it_was() {
    let text = input("kubeadm-1.34.yaml");
    let expected = output(&text, "--mode probe");
    let saves: [fn(&str) -> String; 4] = [
        |text| format!("\u{feff}{text}"),
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| text.trim_end().into(),
    ];
    for save in saves {
        assert_eq!(output(save(&text), "--mode probe"), save(&expected));
        assert_eq!(output(save(&expected), "--remove"), save(&text));
    }
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect();
        assert_eq!(output(utf16, "--mode probe"), expected);
    }
    let spelled = text.replace("true", "Yes").replace(": 8", ": 08") + "...\n";
    let injected = output(&spelled, "--mode probe");
    assert_has(
        &injected,
        &["hostNetwork: Yes", "failureThreshold: 08", "--listen=127.0.0.1:10279"],
    );
    assert_eq!(output(injected, "--remove"), spelled);
}

#[test]
fn comments_stay_with_their_lines_and_edits_made_since_stay_too() {
    let last_line = "      readOnly: true\n";
    let commented = format!("{last_line}    # - mountPath: /old\n");
    let text = input("kubeadm-1.34.yaml").replace(last_line, &commented);
    let injected = output(&text, "");
    assert_has(&injected, &[&format!("{commented}  - args:\n")]);

    let edit = |text: &str| text.replace("  hostNetwork", "  # Ours.\n  hostNetwork");
    assert_eq!(output(edit(&injected), "--remove"), edit(&text));
    let annotated = injected.replace("  - args:\n", "  - args:  # The guard.\n");
    assert_eq!(output(&annotated, ""), annotated);
}

#[test]
fn a_sidecar_is_removed_after_another_tool_has_rewritten_the_file() {
    let text = input("kubespray.yaml").replace("{path: /livez", "{path: '/livez'");
    let read = |text: &str| serde_saphyr::from_str::<Value>(text).unwrap();
    let injected =
        read(&output(&text, "--mode probe --target-kubeconfig /etc/kubernetes/scheduler.conf"));
    assert_has(&injected["metadata"], &["spellings"]);
    for rewritten in [format!("{injected:#}"), serde_saphyr::to_string(&injected).unwrap()] {
        assert_eq!(read(&output(rewritten, "--remove")), read(&text));
    }
}

#[test]
fn a_stored_spelling_can_change_nothing_but_the_spelling() {
    let text = input("kubeadm-1.34.yaml").replace("status: {}\n", "  shareProcessNamespace: No\n");
    let injected = output(&text, "");
    assert_has(&injected, &[r#"": No""#]);
    for forged in [r": No\n  hostPID: true", r": No\n---\nkind: Secret"] {
        let removed = output(injected.replace(r#"": No""#, &format!("\"{forged}\"")), "--remove");
        assert_eq!(removed, text.replace(": No", ": false"));
    }
}

#[test]
fn a_value_that_another_place_shares_is_refused_with_its_line() {
    let pod = |rest: &str| {
        format!(
            "a: 1\n---\napiVersion: v1\nkind: Pod\nx: &x {{volumes: &v [{{name: a}}]}}\nspec:\n  \
             serviceAccountName: a\n  containers: [{{name: a, image: a, command: [kube-scheduler]}}]\n{rest}"
        )
    };
    assert_eq!(run(pod(""), "").code, Some(0));
    for (rest, line) in [
        ("  volumes: *v\n", "line 9:"),
        ("  <<: *x\n", "line 7:"),
        ("  volumes: &w\n  - name: a\ny: *w\n", "line 9:"),
    ] {
        assert_refused(&run(pod(rest), ""), 1, &[line, "alias"]);
    }
}

#[test]
fn other_documents_pass_through_byte_for_byte() {
    let pod = input("kubeadm-1.34.yaml");
    let above = "# Only a comment.\n---\n---\nkind:   Secret\r\ndata: {a: 1234e567, b: 18446744073709552000}\r\n--- # The pod.\n# Source: a\n";
    let below = "---\nkind: ConfigMap\ndata:\n  a: |\n    ---\n    kind: Pod\n--- [1,  2]\n---";
    assert_eq!(
        output(format!("{above}{pod}{below}"), ""),
        format!("{above}{}{below}", output(&pod, ""))
    );
    assert_eq!(output(format!("{above}{pod}{below}"), "--remove"), format!("{above}{pod}{below}"));
}

#[test]
fn json_stays_json_also_in_a_stream_and_with_tabs() {
    let other = "{\n\t\"kind\": \"Service\", \"a\": \"\\/\\ud83d\\ude00\"\n}\n";
    let alone = output(pod().to_string(), "");
    let escaped = format!("{:#}", pod()).replace("  ", "\t").replace('/', "\\/");
    let injected = output(&escaped, "--mode probe");
    serde_json::from_str::<Value>(&injected).unwrap();
    assert_eq!(output(injected, "--remove"), escaped);
    assert_eq!(
        output(format!("{other}{}\n{other}", pod()), ""),
        format!("{other}{alone}\n{other}")
    );
}

#[test]
fn a_broken_file_is_refused_with_its_line_and_without_its_content() {
    for (text, part) in [
        ("a: 1\n---\nb: 2\n---\ntoken: \"hunter2\" x\n", "line 5"),
        ("a: 1\n---\nb:\n\tc: hunter2\n", "line 4"),
        ("{\"a\": \"hunter2\"\n\"b\": 1}", "line 2"),
        ("a: hunter2\0", "is not text"),
        ("", "is empty"),
        ("# hunter2\n---\n", "is empty"),
    ] {
        let ended = run(text, "");
        assert_refused(&ended, 1, &["standard input", part]);
        assert!(!ended.stderr.contains("hunter2"), "{ended}");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let nested = |levels| format!("{{\"a\": {}{}}}", "[".repeat(levels), "]".repeat(levels));
    let aliases =
        |times| format!("---\na: &a {}\nb: [{}]\n", "x".repeat(1 << 20), "*a,".repeat(times));
    for (text, part) in [
        ("#".repeat((16 << 20) + 1), "limit of 16 MiB"),
        ("---\n".repeat(10_001), "limit of 10000 documents"),
        (nested(70), "deeper than 64 levels"),
        (nested(100_000), "deeper than 64 levels"),
        (format!("---\n{}", nested(100_000)), "deeper than 64 levels"),
        (format!("{{\"a\": [{}0]}}", "0,".repeat(1_000_000)), "limit of 1000000 values"),
        (aliases(20), "with aliases expanded"),
        (aliases(12).repeat(3), "with aliases expanded"),
    ] {
        assert_refused(&run(text, ""), 1, &[part]);
    }
}

#[test]
fn variables_that_double_each_other_are_left_unexpanded() {
    let mut pod = pod();
    let doubled =
        |n| serde_json::json!({"name": format!("V{n}"), "value": format!("$(V{0})$(V{0})", n - 1)});
    pod["spec"]["containers"][0]["env"] = (1..60).map(doubled).collect();
    pod["spec"]["containers"][0]["args"] = ["--kubeconfig=/k/$(V59)"].as_slice().into();
    assert_refused(&run(pod.to_string(), ""), 1, &["holds a variable"]);
}

#[test]
fn a_file_that_cannot_be_read_or_written_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let inject = |name| {
        let mut command = isolated(PROGRAM);
        command.current_dir(&folder).args(["inject", name]);
        command
    };
    assert_refused(&finish(&mut inject("absent")), 1, &["absent: cannot be read: No such file"]);
    assert_refused(&finish(&mut inject(".")), 1, &["Is a directory"]);
    assert_refused(&finish(&mut inject("/dev/zero")), 1, &["limit of 16 MiB"]);
    fs::write(folder.path().join("pod"), pod().to_string()).unwrap();
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert_refused(&finish(inject("pod").stdout(full)), 1, &["No space left"]);
}
