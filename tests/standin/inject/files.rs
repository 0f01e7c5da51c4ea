//! Files as people save them, and input past the limits.

use std::fs::{self, File};

use super::{assert_refused, input, output, pod, run};
use crate::{
    PROGRAM,
    support::process::{finish, isolated},
};

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let text = input("kubeadm-1.34.yaml");
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
    };
    let saved: [Vec<u8>; 8] = [
        format!("\u{feff}{text}").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        text.replace('\n', "  # a note\n\n").into(),
        text.trim_end().into(),
        format!(
            "{}...\n",
            text.replace("true", "Yes").replace(": 8", ": 08").replace(": 24", ": 030")
        )
        .into(),
    ];
    let expected = output(&text, "");
    for (index, bytes) in saved.iter().enumerate() {
        assert_eq!(output(bytes, ""), expected, "variant {index}");
    }
}

#[test]
fn other_documents_pass_through_byte_for_byte() {
    let pod = input("kubeadm-1.34.yaml");
    let above = "# Only a comment.\n---\n---\nkind:   Secret\r\ndata: {a: 1234e567}\r\n--- # The pod.\n# Source: a\n";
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
    assert!(alone.starts_with('{'));
    assert_eq!(output(format!("{other}{}{other}", pod()), ""), format!("{other}{alone}{other}"));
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
