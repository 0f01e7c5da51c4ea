//! Formats untrusted text, and times, so that they are safe to print on one line.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The most characters that a file or a server can put into one message.
const MAX_FOREIGN_CHARS: usize = 300;

/// Escapes every character that could break a line, control a terminal or reorder text.
pub(crate) fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// Makes text from a file or a server safe to print, by escaping it and limiting its length.
pub(crate) fn sanitize(text: &str) -> String {
    match text.char_indices().nth(MAX_FOREIGN_CHARS) {
        Some((end, _)) => one_line(text.get(..end).unwrap_or_default()) + "...",
        None => one_line(text),
    }
}

/// Joins the first `most` items with commas, and says how many more there are.
pub(crate) fn list(items: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).collect();
    match items.count() {
        0 if shown.is_empty() => "nothing".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Converts a time to seconds since 1970, the form that certificates and metrics use.
pub(crate) fn unix(time: SystemTime) -> i64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since.as_secs()).unwrap_or(i64::MAX)
}

/// Formats a time as RFC 3339, clamped to the years that `humantime` can print.
pub(crate) fn timestamp(seconds: i64) -> String {
    let seconds = seconds.clamp(0, 253_402_300_799).unsigned_abs();
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

/// The inverse of [`timestamp`], for any UTC offset.
pub(crate) fn parse_timestamp(text: &str) -> Option<i64> {
    let format = &time::format_description::well_known::Rfc3339;
    let parsed = time::OffsetDateTime::parse(text, format).ok()?;
    Some(parsed.unix_timestamp())
}

/// Formats a duration in its largest useful unit, such as "3 days".
pub(crate) fn span(seconds: i64) -> String {
    match seconds.unsigned_abs() {
        1 => "1 second".into(),
        s @ 0..120 => format!("{s} seconds"),
        s @ 120..7_200 => format!("{} minutes", s / 60),
        s @ 7_200..172_800 => format!("{} hours", s / 3_600),
        s => format!("{} days", s / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_is_one_short_line() {
        assert_eq!(sanitize("a\nb\x1b[0m\u{202e}"), r"a\nb\u{1b}[0m\u{202e}");
        assert_eq!(sanitize(&"é".repeat(1000)), "é".repeat(300) + "...");
    }

    #[test]
    fn any_date_prints() {
        assert_eq!(timestamp(i64::MIN), "1970-01-01T00:00:00Z");
        assert_eq!(timestamp(i64::MAX), "9999-12-31T23:59:59Z");
        assert_eq!(parse_timestamp("1970-01-01T02:00:05.5+02:00"), Some(5));
    }
}
