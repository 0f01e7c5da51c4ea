#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| kube_authprobe::fuzz::x509(data));
