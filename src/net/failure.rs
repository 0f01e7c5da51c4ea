//! Classifies a failed connection or request by the type of its error, and describes that error.

use std::{error::Error, io};

use rustix::io::Errno;
use rustls::AlertDescription as Alert;

use crate::base::{
    file,
    finding::{Finding, ProbeResult, Step},
    text,
};

const CLOSED: &str = "the other side closed the connection without a whole answer";
const RESET: &str = "the other side reset the connection";

/// Iterates over an error and its causes. `io::Error::source` skips the error that it wraps, which
/// is where rustls puts its errors, so an `io::Error` is unwrapped by hand.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

/// The innermost cause that we recognise decides the result. The outer errors only say where the
/// failure happened.
pub(super) fn classify(error: &(dyn Error + 'static), step: Step) -> Finding {
    let known = causes(error).filter_map(|cause| recognise(cause, step)).last();
    known.unwrap_or_else(|| {
        let innermost = causes(error).last().map(ToString::to_string).unwrap_or_default();
        ProbeResult::Unreachable.at(step, text::sanitize(&innermost))
    })
}

fn recognise(cause: &(dyn Error + 'static), step: Step) -> Option<Finding> {
    if let Some(error) = cause.downcast_ref::<rustls::Error>() {
        Some(classify_tls_error(error, step))
    } else if let Some(error) = cause.downcast_ref::<io::Error>() {
        classify_io_error(error, step)
    } else if let Some(error) = cause.downcast_ref::<hyper::Error>() {
        let detail = if error.is_parse() { "its answer is not HTTP/1.1" } else { CLOSED };
        Some(ProbeResult::Unreachable.at(step, detail))
    } else if cause.is::<http_body_util::LengthLimitError>() {
        Some(ProbeResult::Unsupported.at(step, "the answer is over the limit on its size"))
    } else if cause.is::<rustls::pki_types::InvalidDnsNameError>() {
        Some(ProbeResult::Unsupported.at(step, "the host is neither a DNS name nor an address"))
    } else if cause.is::<hyper::http::Error>() {
        Some(ProbeResult::Unsupported.at(step, "the server's URL cannot be used in a request"))
    } else {
        None
    }
}

fn classify_tls_error(error: &rustls::Error, step: Step) -> Finding {
    match error {
        rustls::Error::AlertReceived(alert) => match client_certificate_alert(*alert) {
            Some(what) => ProbeResult::CredentialsRejected.at(
                Step::ClientCertificate,
                format!("the server ended the handshake with the alert \"{what}\""),
            ),
            None => {
                let number = u8::from(*alert);
                let detail = format!(
                    "the server ended the handshake with TLS alert {number}; it may share no \
                     version or cipher with this program, or not know the name that it was asked for"
                );
                ProbeResult::Unsupported.at(step, detail)
            }
        },
        rustls::Error::InvalidMessage(_) => ProbeResult::Unreachable
            .at(step, "it does not speak TLS")
            .with_cure("correct the port or the scheme in the server's URL"),
        rustls::Error::InvalidCertificate(_) => {
            ProbeResult::Unsupported.at(step, "its certificate is not trusted")
        }
        rustls::Error::PeerIncompatible(_) => ProbeResult::Unsupported
            .at(step, "it shares no TLS version or cipher with this program, which needs TLS 1.2"),
        _ => ProbeResult::Unsupported
            .at(step, "what it sent breaks the rules of TLS, or was damaged in transit"),
    }
}

fn client_certificate_alert(alert: Alert) -> Option<&'static str> {
    match alert {
        Alert::BadCertificate => Some("bad certificate"),
        Alert::CertificateExpired => Some("certificate expired"),
        Alert::CertificateRequired => Some("certificate required"),
        Alert::CertificateRevoked => Some("certificate revoked"),
        Alert::CertificateUnknown => Some("certificate unknown"),
        Alert::UnknownCA => Some("unknown CA"),
        Alert::UnsupportedCertificate => Some("unsupported certificate"),
        _ => None,
    }
}

fn classify_io_error(error: &io::Error, step: Step) -> Option<Finding> {
    match Errno::from_io_error(error) {
        // This process has run out of descriptors or memory, which says nothing about the server.
        Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS) => Some(
            ProbeResult::Unsupported
                .at(step, file::cause(error))
                .with_cure("raise the sidecar's limits on memory, threads and open files"),
        ),
        Some(Errno::PIPE | Errno::CONNRESET) => Some(ProbeResult::Unreachable.at(step, RESET)),
        Some(_) => Some(ProbeResult::Unreachable.at(step, file::cause(error))),
        None if error.kind() == io::ErrorKind::UnexpectedEof => {
            Some(ProbeResult::Unreachable.at(step, CLOSED))
        }
        None => None,
    }
}
