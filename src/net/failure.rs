//! Sorts a failed connection or request by the type of its error.

use std::{error::Error, io};

use rustix::io::Errno;
use rustls::AlertDescription as Alert;

use crate::base::{
    finding::{Finding, Kind, Step},
    text,
};

/// `io::Error::source` skips the error that it wraps, and that is where rustls's are.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

pub(super) fn describe(error: &(dyn Error + 'static)) -> String {
    let mut parts: Vec<_> = causes(error).map(ToString::to_string).collect();
    parts.dedup();
    text::foreign(&parts.join(": "))
}

pub(super) fn classify(error: &(dyn Error + 'static), step: Step) -> Finding {
    let detail = describe(error);
    for cause in causes(error) {
        match cause.downcast_ref() {
            Some(rustls::Error::AlertReceived(
                Alert::BadCertificate
                | Alert::CertificateExpired
                | Alert::CertificateRequired
                | Alert::CertificateRevoked
                | Alert::CertificateUnknown
                | Alert::UnknownCA
                | Alert::UnsupportedCertificate,
            )) => return Kind::CredentialsRejected.at(Step::ClientCertificate, cause.to_string()),
            Some(rustls::Error::InvalidMessage(_)) => {
                return Kind::Unreachable.at(step, format!("it does not speak TLS: {detail}"));
            }
            Some(_) => return Kind::Unsupported.at(step, detail),
            None => {}
        }
        // This process's own shortage says nothing about the other side.
        let short = matches!(
            cause.downcast_ref().and_then(Errno::from_io_error),
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS)
        );
        if short {
            let cure = "raise the sidecar's limits on memory, threads and open files";
            return Kind::Unsupported.at(step, detail).with_cure(cure);
        }
        if cause.is::<http_body_util::LengthLimitError>()
            || cause.is::<rustls::pki_types::InvalidDnsNameError>()
            || cause.is::<hyper::http::Error>()
        {
            return Kind::Unsupported.at(step, detail);
        }
    }
    Kind::Unreachable.at(step, detail)
}
